package nomad

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/nomadvar"
)

// Complete implements [join.Completer]. The receipt is written once the token is in the journal and before any
// file is, so a token that a sweep may still delete is never put to use.
func (s *session) Complete(ctx context.Context, answer *journal.Grant) (bool, error) {
	m, err := decodeMembership(answer)
	if err != nil || m.Receipt == nil {
		return false, err
	}
	if err := s.connect(ctx, m); err != nil {
		return false, err
	}
	if err := m.Receipt.Confirm(ctx, s.api(m, secret.New(m.Token))); errors.Is(err, nomadvar.ErrCancelled) {
		return false, fault.New(fault.Refused, "%w", err).Next(mintAnother)
	} else if err != nil {
		return false, err
	}
	m.Receipt = nil
	answer.Data, err = json.Marshal(m)
	return true, err
}
