package lxd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// ErrKeyMustStay means that a token asks for a new key pair, and the old one is not this join's alone to replace.
var ErrKeyMustStay = errors.New("the token is for a new key pair")

// introduce chooses the client's key pair and connects with it.
func (x *exchange) introduce(ctx context.Context, claim *membership) error {
	pairs, err := x.candidates(claim.keyPair)
	if err != nil {
		return err
	}
	for _, pair := range pairs {
		if err := x.present(ctx, pair, x.originOf(pair, claim)); err != nil {
			return err
		} else if x.link.trusted() {
			break
		}
	}
	switch {
	case len(pairs) == 0:
		err = x.presentNew(ctx)
	case x.link.trusted():
		err = x.rotate(ctx, claim)
	case x.token != nil:
		err = x.avoidRevoked(ctx, claim)
	}
	if err != nil || x.link.trusted() {
		return err
	} else if x.token == nil {
		return x.untrusted()
	}
	return fit(x.link.cert.Leaf, x.link.Seen().Time, x.link.wantsCA.Load())
}

// originOf takes a pair that is on no record for the user's.
func (x *exchange) originOf(pair keyPair, claim *membership) origin {
	if pair == claim.keyPair {
		return claim.origin
	}
	for _, p := range x.peers(x.out, pair) {
		if p.keyPair == pair {
			return p.origin
		}
	}
	return origin{FoundIn: x.out.dir}
}

// avoidRevoked presents another pair, if the one presented last is not to be offered again.
func (x *exchange) avoidRevoked(ctx context.Context, claim *membership) error {
	if replace, err := x.mustReplace(x.member.keyPair); err != nil || !replace {
		return err
	}
	return x.presentSuccessor(ctx, claim)
}

// rotate presents a new pair in the place of a trusted one, if the token asks for that.
func (x *exchange) rotate(ctx context.Context, claim *membership) error {
	m := x.member
	h := x.history(m.keyPair)
	if m.keyPair == claim.keyPair && (x.Resumed || !h.trusted && !h.used) {
		m.Rotated = claim.Rotated // an earlier run's request has got through
		return nil
	} else if x.token == nil || !x.token.NewKey {
		return nil
	}
	const unspent = "the token is unspent, and the old key still works; "
	if !m.Generated {
		return fault.New(fault.Usage, "%w: tokenjoin did not make the one in %s", ErrKeyMustStay, x.out.dir).
			Next(unspent+"put a new %s and %s there, and run again", lxcconfig.CertFile, lxcconfig.KeyFile)
	}
	users, err := x.otherUsers(x.out, m, m.keyPair)
	for _, p := range x.sharers(x.out, m.keyPair) {
		if p.sameServer(m) { // the host is going to revoke the certificate
			users = append(users, "the join "+p.Join)
		}
	}
	if err != nil {
		return err
	} else if len(users) > 0 {
		return fault.New(fault.Usage, "%w: a new one in %s would lock out %s",
			ErrKeyMustStay, x.out.dir, strings.Join(users, " and ")).
			Next(unspent + "first leave or remove those; if they are for other servers, a new `out` will do too")
	}
	m.Rotated = true
	return x.presentSuccessor(ctx, claim)
}

func (x *exchange) presentSuccessor(ctx context.Context, claim *membership) error {
	// An earlier run has made the successor, and its request may yet get through.
	if h := x.history(claim.keyPair); claim.Generated && !h.trusted && !h.used {
		return x.present(ctx, claim.keyPair, claim.origin)
	}
	return x.presentNew(ctx)
}

func (x *exchange) presentNew(ctx context.Context) error {
	x.member.Sole = true
	pair, err := newKeyPair(time.Now())
	if err == nil {
		err = x.present(ctx, pair, origin{Generated: true})
	}
	if err != nil {
		return err
	}
	// The handshake needs a certificate before the server has told its time. If our clock was wrong, make another.
	if now := x.link.now(); time.Since(now).Abs() > 24*time.Hour {
		if pair, err = newKeyPair(now); err == nil {
			err = x.present(ctx, pair, origin{Generated: true})
		}
	}
	return err
}

func (x *exchange) untrusted() error {
	return fault.New(fault.NoToken, "no token found, and %w", ErrNotTrusted).
		Next("mint a token, or add %s on the host with `lxc config trust add`", x.out.path(lxcconfig.CertFile))
}

func (x *exchange) present(ctx context.Context, pair keyPair, from origin) (err error) {
	x.Close()
	x.member.keyPair, x.member.origin = pair, from
	if x.link, err = x.connect(ctx, x.member.Addresses, x.member.Fingerprint, pair); err == nil {
		x.recognise()
	}
	return err
}

// candidates lists the pairs that the server may trust already. If it trusts none, the last is the one to
// join with. lxc has one pair for all its remotes, so joins that share a folder must agree on it.
func (x *exchange) candidates(claimed keyPair) ([]keyPair, error) {
	there, err := x.out.keyPair()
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
	if _, err := there.parse(); err == nil && (x.token == nil || !x.cloned(x.out, there)) {
		add(there)
		return pairs, nil
	}
	for _, p := range x.peers(x.out, keyPair{}) {
		if !p.Cloned && p.dir() == x.out.dir && len(pairs) == 0 {
			add(p.keyPair)
		}
	}
	if there != (keyPair{}) && !x.cloned(x.out, there) && !slices.ContainsFunc(pairs, there.overlaps) {
		return nil, fault.New(fault.Local, "%s and %s in %s %w",
			lxcconfig.CertFile, lxcconfig.KeyFile, x.out.dir, lxcconfig.ErrKeyPair).
			Next("supply both, matching and with no passphrase, or remove them to have a new pair made")
	}
	return pairs, nil
}
