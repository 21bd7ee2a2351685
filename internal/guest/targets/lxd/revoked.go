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
func (s *session) history(pair keyPair) (trusted, used bool) {
	var known bool
	for _, k := range s.Known {
		m, err := decodeMembership(k.Data())
		if err != nil || k.Answer == nil || m.Key != pair.Key && !m.replaced(pair) {
			continue
		}
		known = true
		trusted, used = trusted || m.Fingerprint == s.member.Fingerprint, used || k.Join == s.Spec.Name
	}
	// Where the journal is lost, or has forgotten an old pair, the folder still shows whom the pair was for.
	if there, err := s.out.keyPair(); !known && err == nil && there == pair {
		stored, _ := s.out.serverFingerprint()
		trusted = stored == s.member.Fingerprint && pair.homemade()
	}
	return trusted || !s.FS.Missing(s.out.revocationFile(s.member, pair)), used
}

// mustReplace decides about a pair that the server does not trust, before a token is spent on it.
func (s *session) mustReplace(pair keyPair) (bool, error) {
	trusted, used := s.history(pair)
	if !trusted && !used {
		return false, nil
	}
	if !pair.homemade() {
		if trusted {
			s.Log.Warn("the server no longer trusts your own key pair in " + s.out.dir +
				", and the token has it trusted again; if that key has leaked, revoke it again and supply another")
		}
		return false, nil
	}
	users, err := s.otherUsers(s.out, s.member.Fingerprint, pair)
	if err != nil || len(users) == 0 || !trusted {
		return len(users) == 0, err
	}
	return false, fault.New(fault.Usage, "%w in %s, and a new pair would lock out %s",
		ErrRevokedPairShared, s.out.dir, strings.Join(users, " and ")).
		Next("give this join its own folder with `out` or --out, or first leave or remove those; the token is unspent")
}

// otherUsers names the joins and remotes that present a folder's pair to another server than the given one.
func (s *session) otherUsers(out *folder, server string, pair keyPair) ([]string, error) {
	users, err := out.otherRemotes(server)
	for _, k := range s.sharers(pair) {
		if k.Answer != nil && k.Answer.Details["out"] == out.dir && k.Answer.Details["fingerprint"] != server {
			users = append(users, "the join "+k.Join)
		}
	}
	return users, err
}

// obsolete reports whether a pair may be overwritten with no copy kept.
func (s *session) obsolete(pair keyPair) bool {
	if !pair.homemade() {
		return false
	}
	trusted, used := s.history(pair)
	users, err := s.otherUsers(s.out, s.member.Fingerprint, pair)
	return (trusted || used) && err == nil && len(users) == 0
}

// revocationFile says by its presence that m's server has revoked a pair.
func (f *folder) revocationFile(m *membership, pair keyPair) string {
	return f.path(fmt.Sprintf("%s.%.12s.revoked-by-%.12s", lxcconfig.CertFile, pair.fingerprint(), m.Fingerprint))
}

// noteRevocation is for a join that leaves after its server has revoked it. The journal forgets that join, while its
// pair may stay in the folder for other servers.
func (s *session) noteRevocation(m *membership) error {
	out, err := s.folder(m.Dir)
	if err != nil || !m.homemade() {
		return err
	}
	users, err := s.otherUsers(out, m.Fingerprint, m.keyPair)
	if err == nil && len(users) > 0 {
		_, err = s.FS.Write(disk.File{Path: out.revocationFile(m, m.keyPair), Mode: 0o644, Owner: out.owner})
	}
	return err
}
