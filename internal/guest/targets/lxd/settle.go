package lxd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Settle implements [join.Session].
func (s *session) Settle(ctx context.Context, answer *journal.Grant) error {
	if err := s.cancelSpare(ctx, answer); err != nil {
		return err
	}
	return s.settleProject(ctx, answer)
}

// cancelSpare cancels a token that was not needed.
func (s *session) cancelSpare(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer.Data)
	if err != nil || !m.Spare {
		return err
	}
	if s.token == nil {
		answer.Notes = append(answer.Notes, "the token was gone before it could be cancelled; look for it in `lxc config trust list-tokens` on the host")
		return nil
	}
	if s.token.Identity() {
		return s.cancelIdentity(ctx, m, answer)
	}
	// Every version cancels a token before it looks at the client's certificate. Offered with none, the token
	// is therefore used up and lets nobody in. That takes no rights, which a restricted client would lack.
	anonymous, err := s.connect(ctx, s.addresses(m), m.Fingerprint, keyPair{})
	if err != nil {
		return err
	}
	defer anonymous.race.Close()
	err = anonymous.offer(ctx, s.token)
	if errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrExpired) || errors.Is(err, ErrWrongMember) || lxdapi.Status(err) == http.StatusBadRequest {
		return nil
	}
	return err
}

// cancelIdentity spends the token on a key that never leaves memory, and has that identity delete itself. A
// server checks the certificate of an identity first, and ignores the token of a client that it trusts.
func (s *session) cancelIdentity(ctx context.Context, m *membership, answer *journal.Grant) error {
	pair, err := newKeyPair(time.Now())
	if err != nil {
		return err
	}
	throwaway, err := s.connect(ctx, s.addresses(m), m.Fingerprint, pair)
	if err != nil {
		return err
	}
	defer throwaway.race.Close()
	err = throwaway.offer(ctx, s.token)
	if errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrExpired) {
		return nil
	} else if err != nil {
		return err
	}
	fingerprint := pinned.Fingerprint(throwaway.cert.Leaf)
	if lxdapi.Query(ctx, throwaway.Client, http.MethodDelete, throwaway.identityPath(), nil, nil) != nil {
		answer.Notes = append(answer.Notes, fmt.Sprintf("cancelling the token left an identity that nobody can use; remove it with `lxc auth identity delete tls/%s`", fingerprint))
	}
	return nil
}
