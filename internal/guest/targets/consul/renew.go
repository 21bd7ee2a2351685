package consul

import (
	"context"
	"encoding/json"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// Term implements [join.Renewer]. No ACL token can be extended, so only a login can be made again.
func (s *session) Term(attempt *journal.Attempt) (join.Term, error) {
	m, err := decodeMembership(attempt.Answer)
	switch {
	case err != nil:
		return join.Term{}, err
	case m.Mode == modeAutoConfig:
		return join.Term{Never: "the agent renews its own certificate"}, nil
	case attempt.Answer.Expires.IsZero():
		return join.Term{Never: "the token does not expire"}, nil
	case s.options.Login.JWTFile == "":
		return join.Term{Never: "the token cannot be extended, and logging in again takes consul.login.jwt_file"}, nil
	}
	return join.Term{Due: m.Lease.Due()}, nil
}

// Propose implements [join.Renewer]. The claim lets a sweep find a login whose reply was lost.
func (s *session) Propose(ctx context.Context, _ *journal.Grant, _ bool) (json.RawMessage, error) {
	plan, err := s.Prepare(ctx)
	return plan.Claim, err
}

// Renew implements [join.Renewer].
func (s *session) Renew(ctx context.Context, _ *journal.Grant) (join.Renewal, error) {
	answer, err := s.login(ctx)
	return join.Renewal{Answer: answer, Reissued: true, Overlaps: true}, err
}
