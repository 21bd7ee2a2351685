package nomad

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

func FuzzState(f *testing.F) {
	_, old := identityIssued(1)
	f.Add(old+"HasRegistered\xc3", old[:30])
	f.Add("SignedIdentity\xda\xff\xff", "SignedIdentity\xda")
	f.Fuzz(func(t *testing.T, before, after string) {
		found := readState([]byte(before + after)).identity.Reveal()
		if found != "" && (!strings.Contains(before+after, found) || ticket.ReadNomadClaims(found).NodeID == "") {
			t.Fatalf("%q is taken for an identity", found)
		}
		want, newest := identityIssued(1<<63 - 1)
		if got := readState([]byte(before + newest + after)).identity.Reveal(); got != want {
			t.Fatalf("freed pages have hidden the newest identity behind %q", got)
		}
	})
}
