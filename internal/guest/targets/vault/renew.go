package vault

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/tickets"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrRevoked means that Vault no longer takes the token.
var ErrRevoked = errors.New("the Vault token has expired or was revoked")

// rounding is how far two reckonings of one expiry can differ, since Vault counts whole seconds.
const rounding = 3 * time.Second

// Term implements [join.Renewer].
func (*session) Term(attempt *journal.Attempt) (join.Term, error) {
	m, err := decodeMembership(attempt.Answer)
	switch {
	case err != nil:
		return join.Term{}, err
	case m.Mode == modeKV:
		return join.Term{Never: "it was given data, and no token"}, nil
	case m.Expires.IsZero():
		return join.Term{Never: "the token does not expire"}, nil
	}
	return join.Term{Due: m.Lease.Due()}, nil
}

// Propose implements [join.Renewer]. There is no claim: asking for more time is safe to repeat, and so is a login.
func (s *session) Propose(ctx context.Context, answer *journal.Grant, _ bool) (_ json.RawMessage, err error) {
	if s.member, err = decodeMembership(answer); err != nil {
		return nil, err
	}
	return nil, s.connectAsSelf(ctx, s.member)
}

// Renew implements [join.Renewer].
func (s *session) Renew(ctx context.Context, answer *journal.Grant) (join.Renewal, error) {
	m, was := s.member, s.member.Expires
	renewed := *answer
	renewed.Details = maps.Clone(answer.Details)
	renewal := join.Renewal{Answer: &renewed}
	switch end := s.extend(ctx, m); {
	case end == nil:
	case !fault.Is(end, fault.Refused):
		return join.Renewal{}, end
	case s.canLogIn(m):
		renewal.Reissued, renewal.Overlaps, renewed.Notes = true, !errors.Is(end, ErrRevoked), nil
		if err := s.logInAgain(ctx, m); err != nil {
			return join.Renewal{}, err
		}
		return renewal, s.store(m, &renewed)
	case m.Expires.Sub(was).Abs() < rounding:
		return join.Renewal{Last: end}, nil
	default:
		renewal.Last = end
	}
	if err := s.store(m, &renewed); err != nil {
		return join.Renewal{}, err
	}
	if err := s.Refresh(ctx, &renewed); err != nil {
		s.Log.Warn("the secrets could not be read again: " + err.Error())
	}
	return renewal, nil
}

// extend asks for more time. A refusal says why this token has no future.
func (s *session) extend(ctx context.Context, m *membership) error {
	ends := func(cause error) error {
		return fault.New(fault.Refused, "%w, and ends at %s", cause, m.Expires.UTC().Format(time.RFC3339)).
			Next("join with a fresh token before then; one from a token role with a period can be renewed for ever")
	}
	if m.Counted { // asking would use it up
		return ends(hashi.ErrNotRenewable)
	}
	r, err := s.api(m, secret.New(m.Token)).Call(ctx, http.MethodPost, "auth/token/renew-self", nil)
	switch now := s.finder.Client.Seen().Time; {
	case errors.Is(err, hashi.ErrUnknownToken), errors.Is(err, hashi.ErrDenied) && now.After(m.Expires):
		return fault.New(fault.Refused, "%w", ErrRevoked).Next(freshToken)
	case errors.Is(err, hashi.ErrNotRenewable):
		return ends(hashi.ErrNotRenewable)
	case errors.Is(err, hashi.ErrMaxTTL):
		return ends(hashi.ErrMaxTTL)
	case fault.Is(err, fault.Refused):
		return fault.New(fault.Refused, "cannot renew the Vault token: %w", err).
			Next("it needs update on auth/token/renew-self, as the policy default gives, and a role that is unchanged; or join with a fresh token")
	case err != nil:
		return err
	case r.Auth == nil:
		return ends(hashi.ErrNotRenewable)
	}
	lease, was := m.Lease, m.Expires
	s.date(m, r)
	// A period that is longer than the mount allows gets the same warning, on every renewal.
	warned := slices.ContainsFunc(r.Warnings, func(w string) bool { return strings.HasPrefix(w, "TTL of") && strings.Contains(w, "max_ttl") })
	// There is no warning for a renewal in the same second as the last, as when that one's reply was lost.
	if stuck := m.Lease.For < lease.For && m.Expires.Sub(was).Abs() < rounding; warned || stuck {
		m.Lease = lease // so that it stays due, and is reported until somebody acts
		return ends(hashi.ErrMaxTTL)
	}
	return nil
}

func (s *session) canLogIn(m *membership) bool {
	o := s.options
	return m.SecretID != "" || m.Mode == modeAWS && o.AWS.Role != "" || m.Mode == modeJWT && o.JWT.File != ""
}

// logInAgain forgets the secrets, whose leases end with the old token, so that they are read with the new.
func (s *session) logInAgain(ctx context.Context, m *membership) (err error) {
	m.Secrets, m.Leased = nil, nil
	switch m.Mode {
	case modeAWS:
		s.signed, err = s.signIdentity(ctx)
	case modeJWT:
		s.spend, err = tickets.ReadJWT(s.FS, nil, s.options.JWT.File)
	default:
		return s.loginAppRole(ctx, m, m.SecretID)
	}
	if err != nil {
		return err
	}
	return s.loginAsMachine(ctx, m)
}
