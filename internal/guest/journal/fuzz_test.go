package journal_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/consul"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/nomad"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/test/scratch"
)

const fuzzedPath = "/state/default.json"

// fixtures are the journals that real joins have written, each in format 1 and in today's.
func fixtures(t testing.TB) (journals [][]byte) {
	paths, _ := filepath.Glob("../../../test/e2e/testdata/state-*/*/state/default.json")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		journals = append(journals, data, migrated(t, data))
	}
	if len(journals) == 0 {
		t.Fatal("the fixtures have moved")
	}
	return journals
}

// migrated returns a journal as it is saved today.
func migrated(t testing.TB, data []byte) []byte {
	store := journal.Store{FS: disk.New(disk.Linux{}), Dir: t.TempDir()}
	failure := os.WriteFile(filepath.Join(store.Dir, "default.json"), data, 0o600)
	record, unread := store.Load("default")
	file, err := store.File("default", record)
	if err = errors.Join(failure, unread, err); err != nil {
		t.Fatal(err)
	}
	return file.Data
}

func storeWith(t *testing.T, fs *disk.FS, data []byte) journal.Store {
	if _, err := fs.Write(disk.File{Path: fuzzedPath, Data: data, Mode: 0o600}); err != nil {
		t.Fatal(err)
	}
	return journal.Store{FS: fs, Dir: filepath.Dir(fuzzedPath)}
}

func recordOf(stored []byte) []byte {
	var envelope struct{ Record json.RawMessage }
	_ = json.Unmarshal(stored, &envelope) // Load is what judges it
	return envelope.Record
}

// FuzzDamage overwrites part of a journal. It must then be refused, or else say what it said before.
func FuzzDamage(f *testing.F) {
	journals := fixtures(f)
	for i := range journals {
		f.Add(uint8(i), uint16(10+97*i), []byte("0"), uint16(i%2))
	}
	f.Fuzz(func(t *testing.T, which uint8, at uint16, with []byte, cut uint16) {
		whole := journals[int(which)%len(journals)]
		damaged := bytes.Clone(whole)
		copy(damaged[int(at)%len(damaged):], with)
		damaged = damaged[:len(damaged)-int(cut)%len(damaged)]

		_, err := storeWith(t, scratch.FS(t), damaged).Load("default")
		if err == nil && !bytes.Equal(recordOf(damaged), recordOf(whole)) {
			t.Fatalf("damage went unnoticed in %s", damaged)
		}
		if err != nil &&
			(!errors.Is(err, journal.ErrDamaged) && !errors.Is(err, journal.ErrNewer) || len(err.Error()) > 100) {
			t.Fatalf("want a short error that quotes nothing, got %v", err)
		}
	})
}

// replace returns decoded JSON with the value that comes after *skip others replaced.
func replace(value any, skip *int, with any) any {
	if *skip--; *skip == -1 {
		return with
	}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			value[key] = replace(value[key], skip, with)
		}
	case []any:
		for i := range value {
			value[i] = replace(value[i], skip, with)
		}
	}
	return value
}

func decoded(text []byte) (value any) {
	if json.Unmarshal(text, &value) != nil {
		return string(text)
	}
	return value
}

// mutated returns a journal with one value replaced and a checksum to match, and how many values it has.
func mutated(stored []byte, at int, with string) (data []byte, values int) {
	record, skip := decoded(recordOf(stored)), -1
	replace(record, &skip, nil)
	values = -1 - skip
	skip = at % values
	body, _ := json.Marshal(replace(record, &skip, decoded([]byte(with))))
	envelope := struct{ Format int }{1}
	_ = json.Unmarshal(stored, &envelope)
	sum := sha256.Sum256(append([]byte(map[int]string{2: "2 "}[envelope.Format]), body...))
	return fmt.Appendf(nil, `{"format":%d,"sha256":"%x","record":%s}`, envelope.Format, sum, body), values
}

// inert takes for granted what the real activator does, and runs nothing.
type inert struct{}

func (inert) Check(config.Join) error { return nil }

func (inert) Activate(_ context.Context, spec config.Join, _ map[string]string) error {
	for _, argv := range spec.Run {
		_ = argv[0]
	}
	return nil
}

// offline is an engine with every target, and no source, network or program.
func offline(t *testing.T, store journal.Store) *engine.Engine {
	t.Setenv("PATH", "")
	fs, network := store.FS, pinned.Network{Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil,
			syscall.ENETUNREACH
	}}
	guest := &discover.Guest{FS: fs, Journal: store, Log: slog.New(slog.DiscardHandler), Targets: target.Set{
		lxd.Target{FS: fs, Network: network, Getenv: func(string) string { return "" }},

		consul.Target{FS: fs, Network: network},

		vault.Target{FS: fs, Network: network},

		nomad.Target{FS: fs, Network: network},
	}}
	return &engine.Engine{Guest: guest, Activator: inert{}}
}

// useRecord runs every command over a journal that a checksum cannot tell from a sound one.
func useRecord(t *testing.T, data []byte) {
	// That login has a way of its own to the network, and to this machine's metadata service.
	if strings.Contains(strings.ToUpper(string(data)), `"AWS"`) {
		return
	}
	fs := scratch.FS(t)
	store := storeWith(t, fs, data)
	e := offline(t, store)
	if _, err := store.Load("default"); err != nil {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, req := t.Context(), engine.Request{}
		_, _ = e.Status(ctx, req, true)
		_, _ = e.Check(ctx, req)
		if now, err := fs.Read(fuzzedPath, len(data)); err != nil || !bytes.Equal(now, data) {
			t.Fatalf("looking has changed the journal (%v)", err)
		}
		for _, change := range []func(){
			func() { _, _ = e.Join(ctx, req) },
			func() { _, _ = e.Renew(ctx, req, engine.Renewing{Force: true}) },
			func() { _, _ = e.Leave(ctx, req, engine.Leaving{}) },
			func() { _, _ = e.Leave(ctx, req, engine.Leaving{Local: true}) },
			func() { _, _ = e.Reset(ctx) },
		} {
			storeWith(t, fs, data)
			change()
			if _, err := store.Load("default"); err != nil {
				t.Fatalf("a command has written a journal that cannot be read: %v", err)
			}
		}
	})
}

// Null is what a reader is least ready for. As seeds, these would use up a short run of the fuzzer.
func TestNullInPlaceOfEachObject(t *testing.T) {
	for _, stored := range fixtures(t) {
		_, values := mutated(stored, 0, "")
		for at := range values {
			if data, _ := mutated(stored, at, "null"); bytes.Count(data, []byte("{")) < bytes.Count(stored,
				[]byte("{")) {
				useRecord(t, data)
			}
		}
	}
}

func FuzzRecord(f *testing.F) {
	journals := fixtures(f)
	for i := range journals {
		f.Add(uint8(i), uint16(9+i), `{"after":["default"]}`, uint16(12+2*i), `""`)
	}
	f.Fuzz(func(t *testing.T, which uint8, at uint16, with string, alsoAt uint16, alsoWith string) {
		data, _ := mutated(journals[int(which)%len(journals)], int(at), with)
		data, _ = mutated(data, int(alsoAt), alsoWith)
		useRecord(t, data)
	})
}

func TestRecordsThatNoRunCouldUseAreDamaged(t *testing.T) {
	for _, record := range []string{
		`{"current":{"kind":"vault"}}`,
		`{"current":{"kind":"vault","answer":{"data":{}},"retired":[null]}}`,
		`{"left":{"kind":"lxd","attempt":{"kind":"lxd"}}}`,
		`{"next":{"kind":"lxd","spec":{"run":[[]]}}}`,
	} {
		data, _ := mutated([]byte(`{"record":{}}`), 0, record)
		if _, err := storeWith(t, scratch.FS(t), data).Load("default"); !errors.Is(err, journal.ErrDamaged) {
			t.Errorf("%s: %v", record, err)
		}
	}
}
