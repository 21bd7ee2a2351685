package journal_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/test/scratch"
)

var record = &journal.Record{
	Active: []*journal.Entry{{
		Type: journal.Type{Kind: "lxd"}, Settings: config.Join{Name: "a", Out: "/<é>&\u2028"},
		Todo:  journal.Todo{Install: true},
		Grant: &journal.Grant{Data: json.RawMessage(`{"key":"k"}`), Details: map[string]string{}},
	}},
	Spent: []string{"sha256:1"},
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saved(t *testing.T) (w *journal.Writer, path string, data []byte) {
	w, err := journal.Store{FS: disk.New(disk.Linux{}), Dir: t.TempDir() + "/state"}.TryLock()
	must(t, err)
	t.Cleanup(w.Unlock)
	must(t, w.Save("a", record))
	path = w.Dir + "/a.json"
	data, err = os.ReadFile(path)
	must(t, err)
	return w, path, data
}

func TestRecordComesBackAndIsPrivate(t *testing.T) {
	w, path, _ := saved(t)
	for name, want := range map[string]*journal.Record{"a": record, "other": {}} {
		if got, err := w.Load(name); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
	for _, path := range []string{path, w.Dir} {
		if info, err := w.FS.Stat(path); err != nil || info.Mode&0o077 != 0 {
			t.Errorf("%s: mode %o, %v", path, info.Mode, err)
		}
	}
	if _, err := w.TryLock(); !errors.Is(err, disk.ErrLocked) {
		t.Errorf("a second writer: %v", err)
	}
}

func TestDamageAtAnyByteIsNoticed(t *testing.T) {
	w, path, data := saved(t)
	for i := range len(data) - 1 {
		flipped := slices.Clone(data)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{data[:i], flipped} {
			must(t, errors.Join(os.Remove(path), os.WriteFile(path, damaged, 0o600)))
			want := journal.ErrDamaged
			if bytes.HasPrefix(damaged, []byte(`{"format":3,`)) {
				want = journal.ErrNewer
			}
			if _, err := w.Load("a"); !errors.Is(err, want) {
				t.Fatalf("%s: %v", damaged, err)
			}
		}
	}
}

// Damage allows starting anew, so a newer format must never pass for it, whatever its other fields are.
func TestNewerFormatIsNotDamage(t *testing.T) {
	w, path, _ := saved(t)
	for _, text := range []string{`{"format":3}`, `{"format":3,"sha256":["a"],"record":7}`} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := w.Load("a"); !errors.Is(err, journal.ErrNewer) || errors.Is(err, journal.ErrDamaged) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestSetAsideKeepsACopyThatIsNoJoin(t *testing.T) {
	w, _, data := saved(t)
	path, err := w.SetAside("a")
	must(t, err)
	kept, err := os.ReadFile(path)
	must(t, err)
	if all, err := w.ReadAll(nil); err != nil || !slices.Equal(all.Names, []string{"a"}) || !bytes.Equal(kept, data) {
		t.Errorf("names %v, %v; kept %s", all.Names, err, kept)
	}
}

func TestAnswerThatWasWrittenAndNotRenamedIsFound(t *testing.T) {
	w, path, _ := saved(t)
	claim := &journal.Record{Pending: []*journal.Entry{{Type: journal.Type{Kind: "vault"}, Token: "sha256:2"}}}
	must(t, w.Save("a", claim))
	for _, c := range []struct {
		token string
		cut   int
		found bool
	}{{"sha256:2", 0, true}, {"sha256:2", 9, false}, {"sha256:1", 0, false}} {
		answered := *record.Newest()
		answered.Token = c.token
		file, err := w.File("a", &journal.Record{Pending: []*journal.Entry{&answered}})
		must(t, err)
		must(t, os.WriteFile(disk.Leftover(path), file.Data[:len(file.Data)-c.cut], 0o600))
		got, err := w.Load("a")
		must(t, err)
		if found := got.Granted(); found != c.found || found == (got.Interrupted() != nil) {
			t.Errorf("with an answer for %s, less %d bytes, the record is %+v", c.token, c.cut, got)
		}
	}
}

func TestRecordUnderAnotherFormatsNumberIsDamaged(t *testing.T) {
	for _, data := range fixtures(t) {
		swapped := strings.NewReplacer(`"format":1`, `"format":2`, `"format":2`, `"format":1`).Replace(string(data))
		if _, err := storeWith(t, scratch.FS(t), []byte(swapped)).Load("default"); !errors.Is(err, journal.ErrDamaged) {
			t.Errorf("%.80s: %v", swapped, err)
		}
	}
}
