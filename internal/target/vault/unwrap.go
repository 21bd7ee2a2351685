package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrCreationPath = errors.New("the wrapping token was not made by the expected request, which is a sign of interception")
	ErrUnwrapped    = errors.New("the wrapping token was already unwrapped by someone else, which is a sign of interception")
	ErrExpired      = errors.New("the wrapping token has expired")
	ErrLost         = errors.New("the wrapping token is spent and its answer is lost: this machine was interrupted while it unwrapped it, or else someone has intercepted it since")
)

const (
	mintAnother = "mint another with `tokenjoin mint vault`"
	investigate = "find the request in Vault's audit log, revoke or rotate what was wrapped, and " + mintAnother
)

// lookUp is the question before every unwrap. The token goes in the body alone: sent as the client's token as
// well, it would be used up.
func (s *session) lookUp(ctx context.Context) error {
	m := s.member
	r, err := s.api(m, secret.Value{}).do(ctx, http.MethodPost, "sys/wrapping/lookup", map[string]string{"token": s.spend.Reveal()})
	if err != nil {
		return s.dead(err)
	}
	var info struct {
		CreationPath string `json:"creation_path"`
	}
	if _ = json.Unmarshal(r.Data, &info); !samePath(info.CreationPath, m.Wrapping.CreationPath, m.Namespace) {
		return fault.New(fault.Refused, "%w: it came from %q, not %q", ErrCreationPath, info.CreationPath, m.Wrapping.CreationPath).
			Next("it was left unspent; if vault.creation_path is right, " + investigate)
	}
	return nil
}

func samePath(got, want, namespace string) bool {
	return trim(got) == want || namespace != "" && trim(got) == namespace+"/"+want
}

// unwrap is the one request that spends the token. It goes as the client's token alone.
func (s *session) unwrap(ctx context.Context) error {
	m := s.member
	r, err := s.api(m, s.spend).do(ctx, http.MethodPost, "sys/wrapping/unwrap", nil)
	if err != nil {
		return s.dead(err)
	}
	if m.Data = r.Data; r.Auth != nil {
		s.adopt(m, r)
	} else if m.Mode == modeToken {
		// Some requests under auth/ give data, which must not be dropped now that it is paid for.
		m.Mode = modeKV
	}
	return nil
}

// dead explains a token that Vault does not know. Vault says the same of one that is spent and one that expired.
func (s *session) dead(err error) error {
	if !fault.Is(err, fault.Refused) || errors.Is(err, ErrNamespace) {
		return err
	}
	var earlier claim
	_ = json.Unmarshal(s.Claim, &earlier) // there may be none
	switch {
	case !rest.Says(err, "wrapping token is not valid", "does not exist", "permission denied", "invalid token"):
		return fault.Of(err).Next(mintAnother)
	case s.Resumed && earlier.Sent:
		return fault.New(fault.Refused, "%w", ErrLost).Next(investigate)
	case s.expires.IsZero():
		return fault.New(fault.Refused, "%w; or else it has expired, or is for another server or namespace", ErrUnwrapped).
			Next("unless it is older than its TTL, " + investigate)
	case s.finder.Client.Seen().Time.Before(s.expires):
		return fault.New(fault.Refused, "%w", ErrUnwrapped).Next(investigate)
	}
	return fault.New(fault.Refused, "%w, at %s", ErrExpired, s.expires.Format(time.RFC3339)).Next(mintAnother)
}

// adopt takes the token from a reply.
func (s *session) adopt(m *membership, r *reply) {
	m.Token, m.Accessor, m.Policies, m.Data = r.Auth.ClientToken, r.Auth.Accessor, r.Auth.Policies, nil
	m.Counted = r.Auth.Uses > 0
	s.date(m, r)
}

// date takes the token's life from a reply. Its expiry goes by the server's clock.
func (s *session) date(m *membership, r *reply) {
	if now := s.finder.Client.Seen().Time; r.Auth.LeaseDuration > 0 && !now.IsZero() {
		m.Lease = journal.NewLease(time.Duration(r.Auth.LeaseDuration) * time.Second)
		m.Expires = now.Add(m.Lease.For)
	}
}
