package lxd

import (
	"errors"
	"maps"
	"reflect"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/test/scratch"
)

func FuzzClientConfig(f *testing.F) {
	for _, seed := range []string{
		"", "# only a comment", "remotes: {}\naliases: {}\n", "default-remote: b\nremotes:\n  # keep\n  b:\n    addr: https://b:1 # and this\n    public: true\n",
		"remotes:\n  a: &a {addr: x, protocol: lxd}\n  host: {<<: *a}\n", "---\nremotes:\n  host:\n...\n",
	} {
		f.Add(seed, "host", "default")
	}
	f.Fuzz(func(t *testing.T, before, name, project string) {
		name, project = string([]rune(name)), string([]rune(project))
		if name == "" || (&Options{Remote: name}).Validate() != nil {
			return
		}
		out := &folder{fs: scratch.FS(t), dir: "/out"}
		read := func(text string) (*remotes, error) {
			if _, err := out.fs.Write(disk.File{Path: out.path(configFile), Data: []byte(text), Mode: 0o600}); err != nil {
				t.Fatal(err)
			}
			return out.remotes()
		}
		r, err := read(before)
		if errors.Is(err, ErrClientConfig) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		others, usual := maps.Clone(r.fields.Remotes), r.fields.Default
		delete(others, name)
		check := func(text string, err error, address string) {
			t.Helper()
			if err == nil {
				r, err = read(text)
			}
			if err != nil {
				t.Fatalf("%v:\n%s", err, text)
			}
			now := maps.Clone(r.fields.Remotes)
			delete(now, name)
			if r.address(name) != address || !maps.Equal(now, others) || usual != "" && usual != name && r.fields.Default != usual {
				t.Fatalf("want %q at %q, and the rest as it was:\n%s", name, address, text)
			}
		}
		text, err := r.with(name, "h:1", project, false)
		check(text, err, "https://h:1")
		text, err = r.without(name)
		check(text, err, "")
	})
}

// storedEntry is as it lies on users' servers, and must never be regenerated.
const (
	storedAlias = "join-4b5e57f6eb2f42b9039b-2"
	storedEntry = `{"name":"web","generation":2,"id":"5f0c","restricted":true,"projects":["maas"],"addresses":["10.0.0.1:8443"],` +
		`"instance":{"project":"default","name":"web","key":"user.tokenjoin.token","uuid":"0b5e7b8c","created":"2026-01-02T03:04:05Z"},"minted":"2026-01-02T03:04:05Z","expires":"2026-01-02T03:14:05Z",` +
		`"member":"first","pid":42,"operation":"9d53","digest":"sha256:aa","earlier":["sha256:bb"],"fingerprint":"none"}`
)

func TestStoredLedgerEntryStillOpens(t *testing.T) {
	minted := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := &entry{
		Name: "web", Generation: 2, ID: "5f0c", Restricted: true, Projects: []string{"maas"}, Addresses: []string{"10.0.0.1:8443"},
		Home:   &home{Place: Place{Project: "default", Instance: "web", Key: "user.tokenjoin.token"}, UUID: "0b5e7b8c", Created: minted},
		Minted: minted, Expires: minted.Add(10 * time.Minute), Member: "first", PID: 42,
		Operation: "9d53", Digest: "sha256:aa", Earlier: []string{"sha256:bb"}, Fingerprint: nobody,
	}
	if got := decodeEntry(storedAlias, storedEntry); !reflect.DeepEqual(got, want) {
		t.Errorf("the entry is read as %+v", got)
	}
	if ledgerProject != "tokenjoin" || spareLedger != "tokenjoin-ledger" || ledgerDescription != "tokenjoin's record of its joins" || closedAlias != "closed-" {
		t.Error("an existing ledger would not be found")
	}
}

func FuzzLedgerEntry(f *testing.F) {
	f.Add(storedAlias, storedEntry)
	f.Add("default", "null")
	f.Fuzz(func(t *testing.T, name, record string) {
		e := decodeEntry(name, record)
		if e == nil {
			return
		}
		// An entry is amended and struck by the name that it gives itself.
		written := e.description()
		if again := decodeEntry(name, written); e.alias() != name || again == nil || again.description() != written {
			t.Fatalf("%s is written back to %s as %v", record, e.alias(), written)
		}
	})
}
