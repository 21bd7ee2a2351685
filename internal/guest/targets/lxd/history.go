package lxd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// A key is often revoked because it has leaked. Offering it with a fresh token would let the thief back in.

// ErrRevokedPairShared means that a revoked pair can be neither offered again nor replaced.
var ErrRevokedPairShared = errors.New("the server no longer trusts the key pair")

// history tells whether the server has trusted a pair before, and whether this join has used it with any server.
func (x *exchange) history(pair keyPair) (trusted, used bool) {
	var known bool
	for _, p := range x.peers(x.out, pair) {
		if p.Grant == nil || p.Key != pair.Key && !p.replaced(pair) {
			continue
		}
		known = true
		trusted, used = trusted || p.Fingerprint == x.member.Fingerprint, used || p.Join == x.Settings.Name
	}
	// Where the journal is lost, or has forgotten an old pair, the folder still shows whom the pair was for.
	if there, err := x.out.keyPair(); !known && err == nil && there == pair {
		stored, _ := x.out.serverFingerprint()
		trusted = stored == x.member.Fingerprint && pair.homemade()
	}
	return trusted || !x.FS.Missing(x.out.revocationFile(x.member, pair)), used
}

// mustReplace decides about a pair that the server does not trust, before a token is spent on it.
func (x *exchange) mustReplace(pair keyPair) (bool, error) {
	trusted, used := x.history(pair)
	if !trusted && !used {
		return false, nil
	}
	if !pair.homemade() {
		if trusted {
			x.Log.Warn("the server no longer trusts your own key pair in " + x.out.dir +
				", and the token has it trusted again; if that key has leaked, revoke it again and supply another")
		}
		return false, nil
	}
	users, err := x.otherUsers(x.out, x.member.Fingerprint, pair)
	if err != nil || len(users) == 0 || !trusted {
		return len(users) == 0, err
	}
	return false, fault.New(fault.Usage, "%w in %s, and a new pair would lock out %s",
		ErrRevokedPairShared, x.out.dir, strings.Join(users, " and ")).
		Next("give this join its own folder with `out` or --out, or first leave or remove those; the token is unspent")
}

// obsolete reports whether a pair may be overwritten with no copy kept.
func (x *exchange) obsolete(pair keyPair) bool {
	if !pair.homemade() {
		return false
	}
	trusted, used := x.history(pair)
	users, err := x.otherUsers(x.out, x.member.Fingerprint, pair)
	return (trusted || used) && err == nil && len(users) == 0
}

// revocationFile says by its presence that m's server has revoked a pair.
func (f *folder) revocationFile(m *membership, pair keyPair) string {
	return f.path(fmt.Sprintf("%x.%.12s.revoked-by-%.12s", lxcconfig.CertFile, pair.fingerprint(), m.Fingerprint))
}

// noteRevocation is for a credential that ends after its server has revoked it. The journal forgets it, while its
// pair may stay in the folder for other servers.
func (c *credential) noteRevocation(out *folder) error {
	m := c.member
	if there, err := out.keyPair(); err != nil || there != m.keyPair || !m.homemade() {
		return err
	}
	users, err := c.otherUsers(out, m.Fingerprint, m.keyPair)
	if err == nil && len(users) > 0 {
		_, err = c.FS.Write(disk.File{Path: out.revocationFile(m, m.keyPair), Mode: 0o644, Owner: out.owner})
	}
	return err
}
