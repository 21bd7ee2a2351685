package sim

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

var errRevoked = errors.New("the server does not trust this credential")

// claimSession makes its own credential, and can ask whether the server has taken it: LXD, a Consul ticket.
type claimSession struct {
	modelSession
	claim json.RawMessage
}

func claimTarget(w *world, p *process, _ fileSystem) join.Target {
	return model{w, p, func(s modelSession) join.Session { return &claimSession{s, s.job.Claim} }}
}

func (s *claimSession) Prepare(context.Context) (join.Plan, error) {
	if !s.job.Resumed || s.claim == nil {
		s.claim = s.newCredential()
	}
	return join.Plan{Claim: s.claim}, s.reserve()
}

func (s *claimSession) Ask(ctx context.Context) (*journal.Grant, error) {
	if won, err := s.call(ctx, "ask", s.works(s.claim)); err != nil || !won {
		return nil, err
	}
	return answerWith(s.claim), nil
}

func (s *claimSession) Redeem(ctx context.Context) (*journal.Grant, error) {
	id := identityOf(s.claim)
	id.token = s.job.Token.Text.Reveal()
	if err := s.insist(ctx, "redeem", errUnknownToken, s.redeem(id)); err != nil {
		return nil, err
	}
	return answerWith(s.claim), nil
}

func (*claimSession) Term(*journal.Attempt) (join.Term, error) { return join.Term{}, nil }

func (s *claimSession) Propose(context.Context, *journal.Grant, bool) (json.RawMessage, error) {
	if s.claim == nil {
		s.claim = s.newCredential()
	}
	return s.claim, nil
}

func (s *claimSession) Renew(ctx context.Context, answer *journal.Grant) (join.Renewal, error) {
	old, next := identityOf(answer.Data), identityOf(s.claim)
	err := s.insist(ctx, "renew", errRevoked, atOnce(func() bool { return s.live(next.name) != nil || s.renew(old.name, next, s.scenario.swaps) }))
	return join.Renewal{Answer: answerWith(s.claim), Reissued: true, Overlaps: !s.scenario.swaps}, err
}

func (*claimSession) Chores(*journal.Attempt) ([]journal.ManualStep, error) {
	return []journal.ManualStep{{What: "revoke the credential"}}, nil
}

func (s *claimSession) Revoke(ctx context.Context, attempt *journal.Attempt) ([]journal.ManualStep, error) {
	name := identityOf(attempt.Answer.Data).name
	_, err := s.call(ctx, "revoke", atOnce(func() bool { return s.revoke(name) }))
	return nil, err
}
