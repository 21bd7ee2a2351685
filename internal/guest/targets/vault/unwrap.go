package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrCreationPath = errors.New("the wrapping token was not made by the expected request, which is a sign of interception")
	ErrUnwrapped    = errors.New("the wrapping token was already unwrapped by someone else, which is a sign of interception")
	ErrOtherCluster = errors.New("the ticket was minted by another Vault cluster")
	ErrExpired      = errors.New("the wrapping token has expired")
	ErrLost         = errors.New("the wrapping token is spent and its answer is lost: this machine was interrupted while it unwrapped it, or else someone has intercepted it since")
)

const (
	mintAnother  = "mint another with `tokenjoin mint vault` and the same flags as before"
	passWrapping = "check that the address is Vault's, and that nothing in between blocks sys/wrapping/, then run again"
	freshToken   = "join again with a fresh token"
	investigate  = "find the request in Vault's audit log, revoke or rotate what was wrapped, and " + mintAnother
)

// maxUnwrapped is as much as the journal can hold. A mint keeps far below it, but cannot measure every secret, and
// an answer that is turned down is lost.
const maxUnwrapped = 24 << 20

// lookUp is the question before every unwrap. The token goes in the body alone: sent as the client's token as
// well, it would be used up.
func (s *session) lookUp(ctx context.Context) error {
	m := s.member
	r, err := s.api(m, secret.Value{}).Call(ctx, http.MethodPost, "sys/wrapping/lookup", map[string]string{"token": s.spend.Reveal()})
	if err != nil {
		return s.dead(ctx, err)
	}
	var info struct {
		CreationPath string    `json:"creation_path"`
		CreationTime time.Time `json:"creation_time"`
	}
	if _ = json.Unmarshal(r.Data, &info); !samePath(info.CreationPath, m.Wrapping.CreationPath, m.Namespace) {
		return fault.New(fault.Refused, "%w: it came from %q, not %q", ErrCreationPath, info.CreationPath, m.Wrapping.CreationPath).
			Next("it was left unspent; if vault.creation_path is right, " + investigate)
	}
	s.wrappedAt = info.CreationTime.Truncate(time.Second)
	return nil
}

func samePath(got, want, namespace string) bool {
	return hashi.Trim(got) == want || namespace != "" && hashi.Trim(got) == namespace+"/"+want
}

// unwrap is the one request that spends the token. It goes as the client's token alone.
func (s *session) unwrap(ctx context.Context) error {
	m := s.member
	a := s.api(m, s.spend)
	a.MaxReply = maxUnwrapped
	r, err := a.Call(ctx, http.MethodPost, "sys/wrapping/unwrap", nil)
	switch {
	case errors.Is(err, hashi.ErrTooLarge):
		return fault.Of(err).Next("split it into smaller secrets, and " + mintAnother)
	case fault.Is(err, fault.Refused) && !errors.Is(err, hashi.ErrNamespace):
		// Only a lookup tells a token that is gone from a request that did not reach Vault as it was sent.
		if gone := s.lookUp(ctx); gone != nil {
			return gone
		} else if errors.Is(err, hashi.ErrUnknownWrapper) {
			return s.proxied()
		}
		return fault.Of(err).Next(passWrapping)
	case err != nil:
		return err
	}
	if m.Data = r.Data; r.Auth != nil {
		// The reply tells the token's life as it was when it was wrapped.
		if !s.wrappedAt.IsZero() && r.Auth.LeaseDuration > 0 {
			age := max(s.finder.Client.Seen().Time.Sub(s.wrappedAt), 0)
			r.Auth.LeaseDuration = max(r.Auth.LeaseDuration-int(age.Seconds()), 1)
		}
		s.adopt(m, r)
	} else if m.Mode == modeToken {
		// Some requests under auth/ give data, which must not be dropped now that it is paid for.
		m.Mode = modeKV
	}
	return nil
}

// dead explains a lookup that failed. Vault says the same of a token that is spent, expired or another cluster's.
func (s *session) dead(ctx context.Context, err error) error {
	switch {
	case !fault.Is(err, fault.Refused) || errors.Is(err, hashi.ErrNamespace):
		return err
	case !errors.Is(err, hashi.ErrUnknownWrapper):
		return fault.Of(err).Next(passWrapping)
	}
	now := s.finder.Client.Seen().Time
	if !s.expires.IsZero() && !now.Before(s.expires) {
		return fault.New(fault.Refused, "%w, at %s", ErrExpired, s.expires.Format(time.RFC3339)).Next(mintAnother)
	}
	if err := s.checkCluster(ctx); err != nil {
		return err
	}
	var earlier claim
	_ = json.Unmarshal(s.Claim, &earlier) // there may be none
	switch {
	case s.Resumed && earlier.Sent:
		return fault.New(fault.Refused, "%w", ErrLost).Next(investigate)
	case s.expires.IsZero(), now.IsZero():
		return fault.New(fault.Refused, "%w; or else it has expired, or is for another server or namespace", ErrUnwrapped).
			Next("unless it is older than its TTL, " + investigate)
	}
	return fault.New(fault.Refused, "%w; or else `mint --wait` gave up, and cancelled it", ErrUnwrapped).
		Next("if it was cancelled, or a machine of yours has spent it, just mint another; if not, " + investigate)
}

// checkCluster catches a cluster that shares its CA with the ticket's.
func (s *session) checkCluster(ctx context.Context) error {
	health, err := s.api(s.member, secret.Value{}).Health(ctx)
	if fault.IsTemporary(err) && hashi.Status(err) == 0 {
		return err
	} else if s.minted.Cluster == "" || health.ClusterID == "" || health.ClusterID == s.minted.Cluster {
		return nil
	}
	return fault.New(fault.Refused, "%w than the one at %s", ErrOtherCluster, s.finder.Client.Address).
		Next("give that cluster's address with --address, or mint a ticket with this one")
}

// adopt takes the token from a reply.
func (s *session) adopt(m *membership, r *hashi.Reply) {
	m.Token, m.Accessor, m.Policies, m.Data = r.Auth.ClientToken, r.Auth.Accessor, r.Auth.Policies, nil
	m.Counted, m.Uses, m.Untried = r.Auth.Uses > 0, r.Auth.Uses, true
	s.date(m, r)
}

// date takes the token's life from a reply. Its expiry goes by the server's clock.
func (s *session) date(m *membership, r *hashi.Reply) {
	if now := s.finder.Client.Seen().Time; r.Auth.LeaseDuration > 0 && !now.IsZero() {
		m.Lease = journal.NewLease(time.Duration(r.Auth.LeaseDuration) * time.Second)
		m.Expires = now.Add(m.Lease.For)
	}
}
