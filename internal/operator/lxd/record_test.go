package lxd

import (
	"reflect"
	"testing"
	"time"
)

// storedRecord is as it lies on users' servers, and must never be regenerated.
const (
	storedAlias  = "join-4b5e57f6eb2f42b9039b-2"
	storedRecord = `{"name":"web","generation":2,"id":"5f0c","restricted":true,"projects":["maas"],` +
		`"addresses":["10.0.0.1:8443"],"instance":{"project":"default","name":"web","key":"user.tokenjoin.token",` +
		`"uuid":"0b5e7b8c","created":"2026-01-02T03:04:05Z"},"minted":"2026-01-02T03:04:05Z",` +
		`"expires":"2026-01-02T03:14:05Z","member":"first","pid":42,"operation":"9d53",` +
		`"digest":"sha256:aa","earlier":["sha256:bb"],"fingerprint":"none"}`
)

func TestStoredLedgerRecordStillOpens(t *testing.T) {
	minted := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := &record{
		Name: "web", Generation: 2, ID: "5f0c", Restricted: true, Projects: []string{"maas"},
		Addresses: []string{"10.0.0.1:8443"},
		Owner: &owner{
			Place: Place{Project: "default", Instance: "web", Key: "user.tokenjoin.token"},
			UUID:  "0b5e7b8c", Created: minted,
		},
		Minted: minted, Expires: minted.Add(10 * time.Minute), Member: "first", PID: 42,
		Operation: "9d53", Digest: "sha256:aa", Earlier: []string{"sha256:bb"}, Fingerprint: noClient,
	}
	if got := decodeRecord(storedAlias, storedRecord); !reflect.DeepEqual(got, want) {
		t.Errorf("the record is read as %+v", got)
	}
	if ledgerProject != "tokenjoin" || spareLedger != "tokenjoin-ledger" ||
		ledgerDescription != "tokenjoin's record of its joins" || closedAlias != "closed-" {
		t.Error("an existing ledger would not be found")
	}
}

func FuzzLedgerRecord(f *testing.F) {
	f.Add(storedAlias, storedRecord)
	f.Add("default", "null")
	f.Fuzz(func(t *testing.T, name, stored string) {
		e := decodeRecord(name, stored)
		if e == nil {
			return
		}
		// A record is updated and deleted by the name that it gives itself.
		written := e.description()
		if again := decodeRecord(name, written); e.entry() != name || again == nil ||
			again.description() != written {
			t.Fatalf("%s is written back to %s as %v", stored, e.entry(), written)
		}
	})
}
