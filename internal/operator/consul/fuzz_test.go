package consul

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// storedRecord is as it lies in users' clusters, and must never be regenerated.
const (
	storedKey    = "tokenjoin/records/web/5f0c"
	storedRecord = `{"id":"5f0c","node":"web","agent":"f771ac2b",` +
		`"ticket":"dac05298","expires":"2026-01-02T03:04:05Z","state":"expired"}`
)

func TestStoredRecordStillOpens(t *testing.T) {
	want := &record{
		ID: "5f0c", Node: "web", Agent: "f771ac2b", Ticket: "dac05298",
		Expires: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), State: operator.Expired,
	}
	if got := decodeRecord(hashi.KV{Key: storedKey, Value: []byte(storedRecord)}); !reflect.DeepEqual(got, want) {
		t.Errorf("it is read as %+v", got)
	}
	names := want.ID.SealedKey() + " " + want.ID.ClaimKey() + " " + want.ID.Policy() + " " + string(operator.Joined)
	if names != "tokenjoin/tickets/5f0c/sealed tokenjoin/tickets/5f0c/claim tokenjoin-ticket-5f0c joined" {
		t.Errorf("what an earlier mint made would be looked for as %s", names)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(storedKey, []byte(storedRecord))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		r := decodeRecord(hashi.KV{Key: key, Value: value})
		if r == nil {
			return
		}
		written := r.step("cas", 1)
		again := decodeRecord(written)
		if written.Key != key || again == nil || !bytes.Equal(again.step("cas", 1).Value, written.Value) {
			t.Fatalf("%s is written back to %s as %s", value, written.Key, written.Value)
		}
		// A sweep deletes this folder whole.
		if folder := r.ID.Folder(); !strings.HasPrefix(folder, consulkv.Prefix) || folder == consulkv.Prefix {
			t.Fatalf("its folder is %s", folder)
		}
	})
}
