//go:build lab

package vault_test

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestRenderWritesOtherValuesAsJSON(t *testing.T) {
	t.Parallel()
	const template = `{{.data.object}} {{.data.list}} {{.data.null}} {{.data.million}} {{printf "%d" .data.big}}`
	const want = `{"a":[1,2]} ["a","b"] null 1000000 9007199254740993`
	// Version 2 of KV would itself round the large number.
	v, mount := e2e.SharedVault(t), lab.UniqueName("kv")
	v.Call(t, http.MethodPost, "sys/mounts/"+mount, e2e.Item{"type": "kv"}, nil)
	kv := mount + "/app"
	v.Call(t, http.MethodPost, kv, e2e.Item{
		"object": e2e.Item{"a": []int{1, 2}}, "list": []string{"a", "b"}, "null": nil,
		"million": 1e6, "big": json.Number("9007199254740993"),
	}, nil)
	a, values := v.NewTicket(t, "--kv", kv).Given(t, ""), e2e.Item{"all": template}
	path := func(name string) string { return filepath.Join(a.Dir, name) }
	giveFiles(t, a.Machine, nil,
		e2e.Item{"path": path("raw"), "template": template},
		e2e.Item{"path": path("json"), "format": "json", "values": values},
		e2e.Item{"path": path("manifest"), "format": "kubernetes-secret", "name": "a", "values": values},
		e2e.Item{"path": path("env"), "format": "env", "values": e2e.Item{"LIST": "{{.data.object.a}}"}})
	a.WantJoined(t, a.Join(t))
	for _, got := range []string{
		lab.ReadFile(t, path("raw")),
		e2e.ReadJSON[map[string]string](t, path("json"))["all"],
		readManifest(t, path("manifest"), "a", "")["all"],
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got := lab.ReadFile(t, path("env")); got != "LIST=\"[1,2]\"\n" {
		t.Errorf("got %s", got)
	}
}
