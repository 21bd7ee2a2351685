package lxd

import (
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// ErrNotTrusted means that the server does not know the client's certificate.
var ErrNotTrusted = errors.New("the server does not trust this machine's certificate")

// membership is both the claim and the grant: the key is all that a join needs, and the server only comes
// to trust it. Its JSON form is part of the state format.
type membership struct {
	keyPair
	origin
	Dir         string `json:"dir"`
	Fingerprint string `json:"fingerprint"`
	ServerCert  string `json:"server_cert"`
	// Addresses starts with the one that answered.
	Addresses []string `json:"addresses"`
	Incus     bool     `json:"incus,omitempty"`
	Project   string   `json:"project,omitempty"`
	// Sole is set while the key has been offered with one token only.
	Sole bool `json:"sole,omitempty"`
	// Spare is set when the key may have been trusted without this token, which would then still be live.
	Spare bool `json:"spare,omitempty"`
	// Identity is set when the token was for a fine-grained identity.
	Identity bool `json:"identity,omitempty"`
	// Replaces is the fingerprint of the pair from before the last renewal, or of a cloned or revoked one.
	Replaces string `json:"replaces,omitempty"`
	// Former maps each folder that the join has moved out of to the certificate that it had there. That pair stays
	// for as long as other remotes use it, and must not be forgotten.
	Former map[string]string `json:"former,omitempty"`
}

// origin says where a key pair came from. tokenjoin renews and deletes only one that it has generated.
type origin struct {
	Generated bool `json:"generated,omitempty"`
	// FoundIn is the folder in which somebody else had put it.
	FoundIn string `json:"found_in,omitempty"`
}

func decodeMembership(data json.RawMessage) (*membership, error) {
	m := new(membership)
	if json.Unmarshal(data, m) != nil || len(m.Addresses) == 0 {
		return nil, fault.New(fault.Local, "the journal's LXD record %w", journal.ErrDamaged).
			Next("move it away and join with a fresh token")
	}
	// The first release did not record the origin. Whatever is saved from now on carries this verdict.
	if m.origin == (origin{}) {
		if m.Generated = m.looksGenerated(); !m.Generated {
			m.FoundIn = m.Dir
		}
	}
	return m, nil
}

// replaced reports whether a pair has the certificate from before the last renewal.
func (m *membership) replaced(pair keyPair) bool {
	return m.Replaces != "" && pair.fingerprint() == m.Replaces
}
