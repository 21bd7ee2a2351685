package e2e_test

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestRenderWritesOtherValuesAsJSON(t *testing.T) {
	t.Parallel()
	const template = `{{.data.object}} {{.data.list}} {{.data.null}} {{.data.million}} {{printf "%d" .data.big}}`
	const want = `{"a":[1,2]} ["a","b"] null 1000000 9007199254740993`
	// Version 2 of KV would itself round the large number.
	v, mount := sharedVault(t), lab.UniqueName("kv")
	v.Call(t, http.MethodPost, "sys/mounts/"+mount, item{"type": "kv"}, nil)
	kv := mount + "/app"
	v.Call(t, http.MethodPost, kv, item{
		"object": item{"a": []int{1, 2}}, "list": []string{"a", "b"}, "null": nil,
		"million": 1e6, "big": json.Number("9007199254740993"),
	}, nil)
	a, values := v.newTicket(t, "--kv", kv).given(t, ""), item{"all": template}
	path := func(name string) string { return filepath.Join(a.Dir, name) }
	giveFiles(t, a.Machine, nil,
		item{"path": path("raw"), "template": template},
		item{"path": path("json"), "format": "json", "values": values},
		item{"path": path("manifest"), "format": "kubernetes-secret", "name": "a", "values": values},
		item{"path": path("env"), "format": "env", "values": item{"LIST": "{{.data.object.a}}"}})
	a.wantJoined(t, a.Join(t))
	for _, got := range []string{
		lab.ReadFile(t, path("raw")),
		readJSON[map[string]string](t, path("json"))["all"],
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
