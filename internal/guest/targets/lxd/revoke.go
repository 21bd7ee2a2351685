package lxd

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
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

// held lists the pairs that the server may trust for this credential, and that no other credential needs it to.
func (c *credential) held(out *folder) []keyPair {
	pairs := []keyPair{c.member.keyPair}
	var next keyPair // of a renewal that never finished
	if json.Unmarshal(c.Claim, &next) == nil && next != pairs[0] {
		pairs = append(pairs, next)
	}
	return slices.DeleteFunc(pairs, func(pair keyPair) bool {
		return slices.ContainsFunc(c.peers(out, pair), func(p peer) bool {
			return p.Grant != nil && p.keyPair == pair && p.Fingerprint == c.member.Fingerprint
		})
	})
}

// ManualSteps implements [target.Credential].
func (c *credential) ManualSteps() (steps []journal.ManualStep, _ error) {
	out, err := c.folder(c.member.Dir)
	if err != nil {
		return nil, err
	}
	for _, pair := range c.held(out) {
		steps = append(steps, c.member.removal(pair, "the server may still trust this certificate"))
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
	out, err := c.folder(m.Dir)
	if err != nil {
		return nil, err
	}
	for _, pair := range c.held(out) {
		if kept, err := c.revokePair(ctx, out, pair); err != nil {
			return nil, err
		} else if kept {
			left = append(left, m.removal(pair, "the server does not let this client remove its own certificate"))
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
	if l.trusted() {
		return l.deleteSelf(ctx)
	} else if pair == c.member.keyPair {
		err = c.noteRevocation(out)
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
