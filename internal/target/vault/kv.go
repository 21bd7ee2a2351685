package vault

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// kvPath lets a version 2 secret be named as `vault kv get` names it, without the data/ that the API wants.
// It also gives the mount's version of KV, which is 0 for any other engine.
func (a api) kvPath(ctx context.Context, path string) (full string, version int, err error) {
	path, a.wrapFor = trim(path), 0
	r, err := a.do(ctx, http.MethodGet, mountsPath+"/"+path, nil)
	if fault.Is(err, fault.Refused) {
		return path, 0, nil // reading it says why
	} else if err != nil {
		return "", 0, err
	}
	var mount struct {
		Path, Type string
		Options    struct{ Version string }
	}
	_ = json.Unmarshal(r.Data, &mount) // then it is no KV mount
	within, ok := strings.CutPrefix(path, mount.Path)
	switch {
	case !ok || mount.Type != "kv":
		return path, 0, nil
	case mount.Options.Version != "2":
		return path, 1, nil
	}
	return mount.Path + "data/" + strings.TrimPrefix(within, "data/"), 2, nil
}

// fields returns a secret's own fields, out of the envelope that version 2 of KV puts them in.
func fields(data json.RawMessage) map[string]any {
	values := map[string]any{}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&values) // a reply with no data has no fields
	metadata, _ := values["metadata"].(map[string]any)
	if inner, ok := values["data"].(map[string]any); ok && len(values) == 2 && metadata["version"] != nil {
		return inner
	}
	return values
}
