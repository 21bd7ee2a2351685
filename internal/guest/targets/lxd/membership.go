package lxd

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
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
	// Rotated is set when the token asked for this pair in the place of one that was still trusted.
	Rotated bool `json:"rotated,omitempty"`
	// Client is the server's name for the pair, where that is not the name in the token.
	Client string `json:"client,omitempty"`

	// Earlier are the fingerprints that the server has had before, in order.
	Earlier []string    `json:"earlier,omitempty"`
	Own     *target.Own `json:"own,omitempty"`
	// Awaited is the fingerprint of a flag, which the server has not proven yet.
	Awaited string `json:"awaited,omitempty"`
	// Pinned is the config's fingerprint as it was last followed. A flag may have put another in its place.
	Pinned string `json:"pinned,omitempty"`
	// Heard is the announcement that was followed last, or that the token came after. Overruled is set if its
	// fingerprint gave way to the config's.
	Heard     heard `json:"heard,omitzero"`
	Overruled bool  `json:"overruled,omitempty"`
	// Renamed is what the user has renamed the remote to, and Beside are the user's other remotes for the server.
	Renamed rename   `json:"renamed,omitzero"`
	Beside  []string `json:"beside,omitempty"`
}

// rename is the name that the settings give a remote, and the one that it has.
type rename struct {
	From string `json:"from"`
	To   string `json:"to"`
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

// certificates lists every fingerprint that the server has had. The first never changes.
func (m *membership) certificates() []string { return append(slices.Clip(m.Earlier), m.Fingerprint) }

func (m *membership) served(fingerprint string) bool {
	return slices.Contains(m.certificates(), fingerprint)
}

func (m *membership) sameServer(other *membership) bool {
	return slices.ContainsFunc(other.certificates(), m.served)
}

// learn adds to the fingerprints that the server is known by.
func (m *membership) learn(fingerprints ...string) {
	for _, fingerprint := range fingerprints {
		if !slices.Contains(m.Earlier, fingerprint) {
			m.Earlier = append(slices.Clip(m.Earlier), fingerprint)
		}
	}
}

// certify takes the certificate that a link has proven for the server's.
func (m *membership) certify(l *link) {
	was := m.Fingerprint
	m.Fingerprint, m.ServerCert = l.fingerprint, toPEM("CERTIFICATE", l.Seen().Chain[0].Raw)
	m.learn(was)
}

// client is the server's name for the pair, or "" if the join had no token.
func (m *membership) client(grant *journal.Grant) string {
	return cmp.Or(m.Client, grant.Details["name"])
}
