package nomad

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

func identityIssued(at int) (jwt, record string) {
	jwt = "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"nomad_node_id":"n","iat":%d}`, at)) + "." + strings.Repeat("s", 342)
	return jwt, "\x81\xaeSignedIdentity\xda" + string([]byte{byte(len(jwt) >> 8), byte(len(jwt))}) + jwt
}

func TestReadStateFindsTheNewestIdentity(t *testing.T) {
	_, old := identityIssued(1)
	want, renewed := identityIssued(2)
	for _, db := range []string{old + renewed, renewed + "\x00" + old, renewed + old[:20]} {
		if state := readState([]byte(db)); state.identity.Reveal() != want || state.registered {
			t.Errorf("wrong state from %q", db)
		}
	}
}

func TestReadStateOfATornFile(t *testing.T) {
	_, record := identityIssued(1)
	for end := range strings.LastIndex(record, ".") {
		if !readState([]byte(record[:end])).identity.Empty() {
			t.Errorf("an identity in the first %d bytes", end)
		}
	}
}

func TestReadStateTellsWhetherTheAgentHasRegistered(t *testing.T) {
	if !readState([]byte("\x81\xadHasRegistered\xc3")).registered || readState([]byte("\x81\xadHasRegistered\xc2")).registered {
		t.Error("true and false are mixed up")
	}
}
