package lxd

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// removal is the command that ends the trust in a pair.
func (m *membership) removal(pair keyPair, why string) journal.ManualStep {
	command := "lxc config trust remove "
	if m.Incus {
		command = "incus config trust remove "
	} else if m.Identity {
		command = "lxc auth identity delete tls/"
	}
	return journal.ManualStep{What: why, Command: command + pair.fingerprint()}
}

// removal also names tokenjoin's own command, unless that would revoke a later certificate of the same client.
func (c *credential) removal(pair keyPair, why string) journal.ManualStep {
	name, next := c.member.client(c.grant), c.successor()
	if name != "" && (next == nil || c.Ending == target.Left || next.client(c.Successor.Grant) != name) {
		why += "; on the host, run `tokenjoin revoke lxd " + quote.Shell(name) + "` or else this command"
	}
	return c.member.removal(pair, why)
}

// rotatedAway reports whether the host has asked for this credential to be replaced, and so knows to revoke it.
func (c *credential) rotatedAway() bool {
	next := c.successor()
	return c.Ending == target.Replaced && next != nil && next.Rotated && next.sameServer(c.member)
}

// held lists the pairs that the server may trust for this credential, and that no other credential needs it to.
func (c *credential) held(out *folder) []keyPair {
	return slices.DeleteFunc(c.pairs(), func(pair keyPair) bool {
		return slices.ContainsFunc(c.peers(out, pair), func(p peer) bool {
			return p.Grant != nil && p.keyPair == pair && p.sameServer(c.member)
		})
	})
}

// ManualSteps implements [target.Credential].
func (c *credential) ManualSteps() (steps []journal.ManualStep, _ error) {
	out, err := c.place()
	if err != nil {
		return nil, err
	}
	for _, pair := range c.held(out) {
		steps = append(steps, c.removal(pair, "the server may still trust this certificate"))
	}
	return steps, nil
}

// Revoke implements [target.Credential].
func (c *credential) Revoke(ctx context.Context) (left []journal.ManualStep, _ error) {
	m := c.member
	// Such a pair may be in every machine of an image.
	if !m.Generated && (c.Entry.Token == "" || m.Spare) {
		step := m.removal(m.keyPair, "the server trusted this key pair before the join, and still does")
		return []journal.ManualStep{step}, nil
	}
	out, err := c.place()
	if err != nil {
		return nil, err
	}
	for _, pair := range c.held(out) {
		const why = "the server does not let this client remove its own certificate"
		switch kept, err := c.revokePair(ctx, out, pair); {
		case err != nil:
			return nil, err
		case kept && c.rotatedAway():
			// A step would stay in every report, as nothing here could tell when it is done.
			c.Log.Info(why + ", so the host revokes the old one: `mint lxd --wait` does, or else the next sweep")
		case kept:
			left = append(left, c.removal(pair, why))
		}
	}
	return left, nil
}

func (c *credential) revokePair(ctx context.Context, out *folder, pair keyPair) (kept bool, _ error) {
	l, err := c.dial(ctx, pair)
	if err != nil {
		return false, err
	}
	defer l.close()
	if !c.member.served(l.fingerprint) { // the remote that led here is this join's to remove
		c.member.certify(l)
		err = c.store()
	}
	if l.trusted() && err == nil {
		c.sayLeft(ctx, l)
		return l.deleteSelf(ctx)
	} else if pair == c.member.keyPair {
		err = cmp.Or(err, c.noteRevocation(out))
	}
	return false, err
}

// deleteSelf reports whether the server keeps our certificate all the same.
func (l *link) deleteSelf(ctx context.Context) (kept bool, err error) {
	err = lxdapi.Query(ctx, l.Client, http.MethodDelete, l.certificatePath(), nil, nil)
	if l.mayBeIdentity(err) {
		err = lxdapi.Query(ctx, l.Client, http.MethodDelete, l.identityPath(), nil, nil)
	}
	switch lxdapi.Status(err) {
	case http.StatusNotFound:
		return l.staysTrusted(ctx)
	case http.StatusForbidden, http.StatusBadRequest:
		err = l.refresh(ctx)
		return l.trusted(), err
	}
	if err != nil {
		return false, l.failure(err)
	}
	return false, nil
}

// staysTrusted tells a certificate that the server hides from one that an earlier request of ours has deleted. It
// goes on trusting that one until it has reloaded them all.
func (l *link) staysTrusted(ctx context.Context) (bool, error) {
	const looks, landing = 20, 2 * time.Second
	for range looks {
		if err := l.refresh(ctx); err != nil || !l.trusted() {
			return false, err
		}
		if !retry.Sleep(ctx, landing/looks) {
			return false, fault.New(fault.Unreachable, "stopped before the server had settled").Next("run again")
		}
	}
	return true, nil
}
