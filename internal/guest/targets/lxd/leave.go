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
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// fingerprint is "" for a pair with no certificate.
func (k keyPair) fingerprint() string {
	cert, err := lxdapi.ParseCertificate(k.Cert)
	if err != nil {
		return ""
	}
	return pinned.Fingerprint(cert)
}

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

// held lists the pairs that the server may trust for a membership, and that no other join needs it to.
func (s *session) held(m *membership) (pairs []keyPair) {
	if !slices.ContainsFunc(s.sharers(m.keyPair), func(k join.Known) bool { return k.Answer != nil && k.Answer.Details["fingerprint"] == m.Fingerprint }) {
		pairs = append(pairs, m.keyPair)
	}
	var next keyPair
	if s.Leaving && json.Unmarshal(s.Claim, &next) == nil {
		pairs = append(pairs, next)
	}
	return pairs
}

// Chores implements [join.Leaver].
func (s *session) Chores(attempt *journal.Attempt) (chores []journal.ManualStep, err error) {
	m, err := decodeMembership(attempt.Answer.Data)
	if err != nil {
		return nil, err
	}
	for _, pair := range s.held(m) {
		chores = append(chores, m.removal(pair, "the server may still trust this certificate"))
	}
	return chores, nil
}

// Revoke implements [join.Revoker].
func (s *session) Revoke(ctx context.Context, attempt *journal.Attempt) (left []journal.ManualStep, err error) {
	m, err := decodeMembership(attempt.Answer.Data)
	if err != nil {
		return nil, err
	}
	// Such a pair may be in every machine of an image.
	if !m.homemade() && (attempt.Token == "" || m.Spare) {
		return []journal.ManualStep{m.removal(m.keyPair, "the server trusted this key pair before the join, and still does")}, nil
	}
	for _, pair := range s.held(m) {
		s.Close()
		if s.link, err = s.connect(ctx, s.addresses(m), m.Fingerprint, pair); err != nil {
			return nil, err
		}
		if pair == m.keyPair && !s.link.trusted() {
			if err := s.noteRevocation(m); err != nil {
				return nil, err
			}
		}
		if kept, err := s.link.deleteSelf(ctx); err != nil {
			return nil, err
		} else if kept {
			left = append(left, m.removal(pair, "the server does not let this client remove its own certificate"))
		}
	}
	return left, nil
}

// deleteSelf reports whether the server keeps our certificate all the same.
func (l *link) deleteSelf(ctx context.Context) (kept bool, err error) {
	if !l.trusted() {
		return false, nil
	}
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
