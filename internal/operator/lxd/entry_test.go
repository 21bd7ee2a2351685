package lxd

import (
	"reflect"
	"testing"
	"time"
)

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
