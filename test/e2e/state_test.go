package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The journals were written by real joins, to servers that no longer exist. They must never be regenerated.
func TestStoredStateStillOpens(t *testing.T) {
	t.Parallel()
	const storedOut = "/srv/out"
	for _, kind := range []string{"lxd", "consul", "vault", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			stored, m := filepath.Join("testdata", "state-1", kind), lab.NewMachine(t)
			lab.Must(t, os.CopyFS(m.State, os.DirFS(filepath.Join(stored, "state"))))

			result := m.Join(t, "--json", briefly).Expect(t, 0)
			if join := onlyJoin(t, result); join.Kind != kind || join.State != "joined" {
				t.Fatalf("want a %s join from %v", kind, result)
			}
			got, want := tree(t, m.Out), tree(t, filepath.Join(stored, "out"))
			if len(got) != len(want) || len(got) == 0 {
				t.Errorf("%d files and folders were restored, want %d", len(got), len(want))
			}
			for path, file := range want {
				path = strings.Replace(path, filepath.Join(stored, "out"), m.Out, 1)
				if got[path].content != strings.ReplaceAll(file.content, storedOut, m.Out) {
					t.Errorf("%s was restored as:\n%s", path, got[path].content)
				}
			}
		})
	}
}
