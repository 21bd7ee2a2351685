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
// It also reports whether the mount is of that version.
func (a api) kvPath(ctx context.Context, path string) (full string, versioned bool, err error) {
	path, a.wrapFor = trim(path), 0
	r, err := a.do(ctx, http.MethodGet, "sys/internal/ui/mounts/"+path, nil)
	if fault.Is(err, fault.Refused) {
		return path, false, nil // reading it says why
	} else if err != nil {
		return "", false, err
	}
	var mount struct {
		Path, Type string
		Options    struct{ Version string }
	}
	_ = json.Unmarshal(r.Data, &mount) // then it is no KV mount
	within, ok := strings.CutPrefix(path, mount.Path)
	if !ok || mount.Type != "kv" || mount.Options.Version != "2" {
		return path, false, nil
	}
	return mount.Path + "data/" + strings.TrimPrefix(within, "data/"), true, nil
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
