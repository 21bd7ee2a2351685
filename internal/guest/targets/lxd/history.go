package lxd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// A key is often revoked because it has leaked. Offering it with a fresh token would let the thief back in.

// ErrRevokedPairShared means that a revoked pair can be neither offered again nor replaced.
var ErrRevokedPairShared = errors.New("the server no longer trusts the key pair")

// past is what is known of a key pair.
type past struct {
	// trusted is set if the server has trusted it before, and used if this join has used it with any server.
	trusted, used bool
	generated     bool
}

func (x *exchange) history(pair keyPair) (h past) {
	var known bool
	for _, p := range x.peers(x.out, pair) {
		if p.Grant == nil || p.Key != pair.Key && !p.replaced(pair) {
			continue
		}
		known, h.generated = true, h.generated || p.Generated
		h.trusted, h.used = h.trusted || p.served(x.member.Fingerprint), h.used || p.Join == x.Settings.Name
	}
	leftover := !known && x.isLeftover(pair)
	noted := func(server string) bool { return !x.FS.Missing(x.out.revocationFile(server, pair)) }
	if leftover || slices.ContainsFunc(x.member.certificates(), noted) {
		h.trusted, h.generated = true, true
	}
	return h
}

// isLeftover reports whether the folder shows a pair to be from a join of this server whose record is gone.
func (x *exchange) isLeftover(pair keyPair) bool {
	there, err := x.out.keyPair()
	return err == nil && there == pair && x.member.served(x.there.fingerprint) && pair.looksGenerated()
}

// obsolete reports whether a pair may be overwritten with no copy kept.
func (x *exchange) obsolete(pair keyPair) bool {
	if _, err := pair.parse(); err != nil {
		return false
	}
	h := x.history(pair)
	users, err := x.otherUsers(x.out, x.member, pair)
	return h.generated && (h.trusted || h.used) && err == nil && len(users) == 0
}

// mustReplace decides about a pair that the server does not trust, before a token is spent on it.
func (x *exchange) mustReplace(pair keyPair) (bool, error) {
	h := x.history(pair)
	if !h.trusted && !h.used {
		return false, nil
	}
	if !h.generated {
		if h.trusted {
			x.Log.Warn("the server no longer trusts your own key pair in " + x.out.dir +
				", and the token has it trusted again; if that key has leaked, revoke it again and supply another")
		}
		return false, nil
	}
	users, err := x.otherUsers(x.out, x.member, pair)
	if err != nil || len(users) == 0 || !h.trusted {
		return len(users) == 0, err
	}
	return false, fault.New(fault.Usage, "%w in %s, and a new pair would lock out %s",
		ErrRevokedPairShared, x.out.dir, strings.Join(users, " and ")).
		Next("give this join its own folder with `out` or --out, or first leave or remove those; the token is unspent")
}

// revocationFile says by its presence that a server has revoked a pair.
func (f *folder) revocationFile(server string, pair keyPair) string {
	return f.path(fmt.Sprintf("%s.%.12s.revoked-by-%.12s", lxcconfig.CertFile, pair.fingerprint(), server))
}

// noteRevocation is for a credential that ends after its server has revoked it. The journal forgets it, while its
// pair may stay in the folder for other servers.
func (c *credential) noteRevocation(out *folder) error {
	m := c.member
	if there, err := out.keyPair(); err != nil || there != m.keyPair || !m.Generated {
		return err
	}
	users, err := c.otherUsers(out, m, m.keyPair)
	if err == nil && len(users) > 0 {
		path := out.revocationFile(m.Fingerprint, m.keyPair)
		_, err = c.FS.Write(disk.File{Path: path, Mode: 0o644, Owner: out.owner})
	}
	return err
}
