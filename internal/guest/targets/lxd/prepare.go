package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Errors that callers and tests tell apart.
var (
	ErrNoAddress   = errors.New("the token lists no address for its server")
	ErrRemoteTaken = errors.New("already names another server")
)

// Prepare implements [join.Session].
func (s *session) Prepare(ctx context.Context) (join.Plan, error) {
	warmUp()
	claim := new(membership)
	var err error
	if s.Claim != nil {
		if claim, err = decodeMembership(s.Claim); err != nil {
			return join.Plan{}, err
		}
	}
	if s.out, err = s.folder(claim.Dir); err != nil {
		return join.Plan{}, err
	}
	if s.member, err = s.destination(claim); err != nil {
		return join.Plan{}, err
	}
	m := s.member
	drafts, err := s.out.files(m, "")
	if err != nil {
		return join.Plan{}, err
	}
	s.Reserve(drafts...)
	if err := s.introduce(ctx, claim.keyPair); err != nil {
		return join.Plan{}, err
	}
	if s.token != nil && !s.link.trusted() {
		if err := s.link.awaitCalm(ctx, s.Log); err != nil {
			return join.Plan{}, err
		}
	}
	// Once the answer is saved, nothing else tells an inherited pair from one of the user's, which would be kept.
	there, err := s.out.keyPair()
	if err != nil {
		return join.Plan{}, err
	} else if there != m.keyPair && (s.inherited(there) || s.obsolete(there)) {
		m.Replaces = there.fingerprint()
	}
	m.ServerCert, m.Incus = toPEM("CERTIFICATE", s.link.Seen().Chain[0].Raw), s.link.incus()
	// A key that only this token's claim has ever held can have become trusted only through this token.
	m.Sole = m.Sole || s.Resumed && claim.Sole && m.keyPair == claim.keyPair && !s.shared(m.keyPair)

	data, err := json.Marshal(m)
	return join.Plan{Claim: data, Details: s.details()}, err
}

// destination settles which server is meant, and where to look for it.
func (s *session) destination(claim *membership) (*membership, error) {
	remotes, err := s.out.remotes()
	if err != nil {
		return nil, err
	}
	stored, err := s.out.serverFingerprint()
	if err != nil {
		return nil, err
	}
	m := &membership{Dir: s.out.dir}
	switch {
	case s.token != nil:
		m.Fingerprint, m.Addresses = s.token.Fingerprint, s.token.Addresses
		m.Identity = s.token.Identity()
	case s.Resumed:
		m.Fingerprint, m.Addresses = claim.Fingerprint, claim.Addresses
		m.Identity = claim.Identity
	default:
		m.Fingerprint = cmp.Or(s.options.Fingerprint, stored)
	}
	if stored == m.Fingerprint {
		m.Addresses = append(slices.Clone(m.Addresses), remotes.Address(s.out.remote))
	}
	m.Addresses = s.addresses(m)

	switch want := s.options.Fingerprint; {
	case s.token == nil && (m.Fingerprint == "" || len(m.Addresses) == 0):
		return nil, fault.New(fault.NoToken, "no token found, and without one nothing says which server to trust").
			Next("mint a token, or set addresses and lxd.fingerprint for a certificate that is trusted already")
	case want != "" && want != m.Fingerprint:
		return nil, fault.New(fault.Unproven, "the token is for the server %.12s, but lxd.fingerprint is %.12s", m.Fingerprint, want).
			Next("mint the token on the right server, or correct lxd.fingerprint")
	case len(m.Addresses) == 0:
		return nil, fault.New(fault.Usage, "%w", ErrNoAddress).Next("give one with --address HOST:PORT, or `addresses` in the config")
	case s.remoteTaken(remotes.Address(s.out.remote), stored, m):
		return nil, fault.New(fault.Usage, "the remote %q in %s %w", s.out.remote, s.out.path(lxcconfig.ConfigFile), ErrRemoteTaken).
			Next("choose another name with lxd.remote, or run `lxc remote remove %s`", s.out.remote)
	}
	return m, nil
}

// remoteTaken reports whether writing the remote would cost the user one of their own. This join's earlier
// server may be replaced, and so may a server that was reinstalled at the same address.
func (s *session) remoteTaken(address, fingerprint string, m *membership) bool {
	if address == "" || fingerprint == m.Fingerprint {
		return false
	}
	if address, err := pinned.Address(address, lxdapi.DefaultPort); err == nil && slices.Contains(m.Addresses, address) {
		return false
	}
	return !slices.ContainsFunc(s.Known, func(k join.Known) bool {
		return k.Join == s.Spec.Name && k.Answer != nil && k.Answer.Details["fingerprint"] == fingerprint
	})
}

// introduce chooses the client's key pair and connects with it.
func (s *session) introduce(ctx context.Context, claimed keyPair) error {
	pairs, err := s.candidates(claimed)
	if err != nil {
		return err
	}
	for _, pair := range pairs {
		if err := s.present(ctx, pair); err != nil || s.link.trusted() {
			return err
		}
	}
	if len(pairs) == 0 {
		err = s.presentNew(ctx)
	} else if s.token != nil {
		err = s.avoidRevoked(ctx, claimed)
	}
	if err != nil || s.link.trusted() {
		return err
	} else if s.token == nil {
		return s.untrusted()
	}
	return fit(s.link.cert.Leaf, s.link.Seen().Time, s.link.wantsCA.Load())
}

// avoidRevoked presents another pair, if the one presented last is not to be offered again.
func (s *session) avoidRevoked(ctx context.Context, claimed keyPair) error {
	if replace, err := s.mustReplace(s.member.keyPair); err != nil || !replace {
		return err
	}
	// An earlier run has made the successor, and its request may yet get through.
	if trusted, used := s.history(claimed); claimed.homemade() && !trusted && !used {
		return s.present(ctx, claimed)
	}
	return s.presentNew(ctx)
}

func (s *session) presentNew(ctx context.Context) error {
	s.member.Sole = true
	pair, err := newKeyPair(time.Now())
	if err == nil {
		err = s.present(ctx, pair)
	}
	if err != nil {
		return err
	}
	// A clock that is years out has made a certificate that will not last. The server's clock is the one that counts.
	if now := s.link.Seen().Time; s.link.cert.Leaf.NotAfter.Before(now.AddDate(validYears-2, 0, 0)) {
		if pair, err = newKeyPair(now); err == nil {
			err = s.present(ctx, pair)
		}
	}
	return err
}

func (s *session) untrusted() error {
	return fault.New(fault.NoToken, "no token found, and %w", ErrNotTrusted).
		Next("mint a token, or add %s on the host with `lxc config trust add`", s.out.path(lxcconfig.CertFile))
}

func (s *session) present(ctx context.Context, pair keyPair) (err error) {
	s.Close()
	s.member.keyPair = pair
	s.link, err = s.connect(ctx, s.member.Addresses, s.member.Fingerprint, pair)
	return err
}

// candidates lists the pairs that the server may trust already. If it trusts none, the last is the one to
// join with. lxc has one pair for all its remotes, so joins that share a folder must agree on it.
func (s *session) candidates(claimed keyPair) ([]keyPair, error) {
	there, err := s.out.keyPair()
	if err != nil {
		return nil, err
	}
	var pairs []keyPair
	add := func(pair keyPair) {
		if pair != (keyPair{}) && !slices.Contains(pairs, pair) {
			pairs = append(pairs, pair)
		}
	}
	add(claimed)
	if _, err := there.parse(); err == nil && (s.token == nil || !s.inherited(there)) {
		add(there)
		return pairs, nil
	}
	for _, m := range s.memberships(false) {
		if m.Dir == s.out.dir && len(pairs) == 0 {
			add(m.keyPair)
		}
	}
	if there != (keyPair{}) && !s.inherited(there) && !slices.ContainsFunc(pairs, there.overlaps) {
		return nil, fault.New(fault.Local, "%s and %s in %s %w", lxcconfig.CertFile, lxcconfig.KeyFile, s.out.dir, lxcconfig.ErrKeyPair).
			Next("supply both, matching and with no passphrase, or remove them to have a new pair made")
	}
	return pairs, nil
}

// overlaps reports whether k is at least half of other, as after an install that was cut short.
func (k keyPair) overlaps(other keyPair) bool { return k.Key == other.Key || k.Cert == other.Cert }

// inherited reports whether a pair is the identity of the machine that this one was copied from.
func (s *session) inherited(pair keyPair) bool {
	has := func(m *membership) bool { return pair.overlaps(m.keyPair) }
	return slices.ContainsFunc(s.memberships(true), has) && !slices.ContainsFunc(s.memberships(false), has)
}

// shared reports whether another join has taken up the pair.
func (s *session) shared(pair keyPair) bool { return len(s.sharers(pair)) > 0 }

// memberships lists what the journal knows, of this machine or of the one that it was copied from.
func (s *session) memberships(inherited bool) []*membership {
	var all []*membership
	for _, k := range s.Known {
		if m, err := decodeMembership(k.Data()); err == nil && k.Inherited == inherited {
			all = append(all, m)
		}
	}
	return all
}
