package nomad

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// The texts are as they lie in tickets and in users' clusters, and must never be regenerated.
func TestStoredReceiptStillOpens(t *testing.T) {
	var r receipt
	if err := json.Unmarshal([]byte(`{"id":"5f0c","index":7}`), &r); err != nil || r.Index != 7 ||
		r.ID.path() != "/v1/var/tickets/5f0c?namespace=tokenjoin" || r.ID.policy() != "tokenjoin-ticket-5f0c" {
		t.Errorf("the receipt is read as %+v, at %s (%v)", r, r.ID.path(), err)
	}
	for text, want := range map[string]items{
		`{"state":"pending","name":"web","expires":"2026-01-02T03:04:05Z"}`: {operator.Pending, "web", time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)},
		`{"state":"joined"}`:  {State: operator.Joined},
		`{"state":"expired"}`: {State: operator.Expired},
	} {
		var got items
		err := json.Unmarshal([]byte(text), &got)
		// Machines and operators of different versions read what the other writes.
		if written, _ := json.Marshal(want); err != nil || got != want || string(written) != text {
			t.Errorf("%s is read as %+v, and written as %s (%v)", text, got, written, err)
		}
	}
}

func FuzzState(f *testing.F) {
	_, old := identityIssued(1)
	f.Add(old+"HasRegistered\xc3", old[:30])
	f.Add("SignedIdentity\xda\xff\xff", "SignedIdentity\xda")
	f.Fuzz(func(t *testing.T, before, after string) {
		found := readState([]byte(before + after)).identity.Reveal()
		if found != "" && (!strings.Contains(before+after, found) || readClaims(found).NodeID == "") {
			t.Fatalf("%q is taken for an identity", found)
		}
		want, newest := identityIssued(1<<63 - 1)
		if got := readState([]byte(before + newest + after)).identity.Reveal(); got != want {
			t.Fatalf("freed pages have hidden the newest identity behind %q", got)
		}
	})
}
