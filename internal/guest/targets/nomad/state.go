package nomad

import (
	"bytes"
	"fmt"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// The files in the client's own folder.
const (
	introFile  = "intro_token.jwt"
	stateFile  = "state.db"
	idFile     = "client-id"
	secretFile = "secret-id"
	previous   = ".previous"

	maxState = 256 << 20
)

// nodeState is what the agent has saved of its node, in two writes. It needs both to do without an introduction.
type nodeState struct {
	identity   secret.Value
	registered bool
}

// readState searches the agent's database as bytes, since the agent holds it locked. Its values are
// MessagePack, in which a JWT stands as it is. Freed pages keep older identities, so the newest counts.
func readState(db []byte) nodeState {
	const isTrue, longString = "\xc3", 0xda
	state := nodeState{registered: bytes.Contains(db, []byte("HasRegistered"+isTrue))}
	var newest ticket.NomadClaims
	for _, after := range bytes.Split(db, []byte("SignedIdentity"))[1:] {
		if len(after) < 3 || after[0] != longString {
			continue
		}
		jwt := string(after[3:min(3+int(after[1])<<8+int(after[2]), len(after))])
		if c := ticket.ReadNomadClaims(jwt); c.NodeID != "" && c.Issued > newest.Issued {
			newest, state.identity = c, secret.New(jwt)
		}
	}
	return state
}

func (a *agent) own(name string) string { return filepath.Join(a.dataDir, "client", name) }

func (a *agent) state() (nodeState, error) {
	db, err := a.FS.ReadIfPresent(a.own(stateFile), maxState)
	return readState(db), err
}

// setAside makes the agent a new node when it next starts, and keeps the old one until that has registered.
func (a *agent) setAside() error {
	for _, name := range []string{stateFile, idFile, secretFile} {
		data, err := a.FS.ReadIfPresent(a.own(name), maxState)
		if err != nil {
			return err
		} else if data == nil {
			continue
		}
		if _, err := a.FS.Write(disk.File{Path: a.own(name + previous), Data: data, Mode: 0o600, Owner: a.Owner}); err != nil {
			return err
		}
		if err := a.FS.Remove(a.own(name)); err != nil {
			return err
		}
	}
	return nil
}

// forgetting says how the user does the same.
func (a *agent) forgetting() string {
	return fmt.Sprintf("stop the agent and its tasks, remove %s, %s and %s from %s", stateFile, idFile, secretFile, a.own(""))
}
