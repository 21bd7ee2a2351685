package consul

import (
	"context"
	"errors"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Chores implements [join.Leaver].
func (s *session) Chores(attempt *journal.Attempt) ([]journal.ManualStep, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	token := journal.ManualStep{What: "the agent's token is still valid", Command: "consul acl token delete -id " + quote.Shell(m.Accessor)}
	if m.Accessor == "" {
		token = journal.ManualStep{What: "the agent's token is still valid; delete the one with the node identity " + m.Node, Command: "consul acl token list"}
	}
	return append([]journal.ManualStep{token}, s.nodeChores(m)...), nil
}

func (s *session) nodeChores(m *membership) []journal.ManualStep {
	if !s.Leaving || m.Node == "" {
		return nil
	}
	return []journal.ManualStep{{What: "once its agent is stopped, the node may still be listed", Command: "consul force-leave -prune " + quote.Shell(m.Node)}}
}

// Revoke implements [join.Revoker]. Only a token that a login made can end itself.
func (s *session) Revoke(ctx context.Context, attempt *journal.Attempt) ([]journal.ManualStep, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil || m.Mode != modeLogin {
		return s.Chores(attempt)
	}
	if err := s.connect(ctx, m); err != nil {
		return nil, err
	}
	a := hashi.Consul.Client(s.finder.Client, secret.New(m.Token), m.Datacenter)
	switch err := a.Recheck(ctx, a.Do(ctx, http.MethodPost, "/v1/acl/logout", nil, nil)); {
	case err == nil, errors.Is(err, hashi.ErrUnknownToken):
		return s.nodeChores(m), nil
	case fault.Is(err, fault.Refused):
		return s.Chores(attempt)
	default:
		return nil, err
	}
}
