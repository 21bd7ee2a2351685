package nomad

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrSpent = errors.New("the server does not know the one-time token: " +
		"it is spent, was cancelled, or has expired")
	ErrLost         = errors.New("the one-time token is spent and its answer is lost: this machine was interrupted while it exchanged it, or else someone else has exchanged it")
	ErrOtherCluster = errors.New("the ticket was minted by another Nomad cluster")
	ErrManagement   = errors.New("the one-time token was made with a management token, and yields that very token")
)

// exchange is the one request that spends a one-time token. It returns when the ACL token expires.
func (s *session) exchange(ctx context.Context, m *membership) (expires time.Time, err error) {
	var out struct{ Token hashi.NomadToken }
	err = s.api(m, secret.Value{}).
		Do(ctx, http.MethodPost, "/v1/acl/token/onetime/exchange", map[string]string{"OneTimeSecretID": s.ticket.Secret.Reveal()}, &out)
	switch {
	case errors.Is(err, hashi.ErrDenied):
		return expires, s.unknown(ctx, m)
	case err != nil:
		return expires, err
	case out.Token.Management():
		return expires, fault.New(fault.Refused, "%w; it was not stored", ErrManagement).
			Next("replace that management token, since anyone who saw the one-time token could have had it, and " + mintAnother)
	case out.Token.SecretID.Empty():
		return expires, pinned.Failure(s.finder.Client.Address, errors.New("its answer holds no token"))
	// Until its next garbage collection, Nomad hands out even a token that has expired.
	case out.Token.ExpirationTime != nil && !s.finder.Client.Seen().Time.Before(*out.Token.ExpirationTime):
		return expires, fault.New(fault.Refused, "%w, at %s", ErrExpired, out.Token.ExpirationTime.Format(time.RFC3339)).Next(mintAnother)
	}
	m.Token, m.Accessor, m.Policies = out.Token.SecretID.Reveal(), out.Token.AccessorID, out.Token.Policies
	if s.ticket.Mode == modeReceipt {
		m.Receipt = &s.extra.Receipt
		m.Policies = slices.DeleteFunc(m.Policies, func(name string) bool { return name == m.Receipt.ID.Policy() })
	}
	if out.Token.ExpirationTime != nil {
		expires = *out.Token.ExpirationTime
	}
	return expires, nil
}

// unknown explains a one-time token that the server does not know.
func (s *session) unknown(ctx context.Context, m *membership) error {
	revoke := "delete the ACL token that it stood for"
	if s.extra.Accessor != "" {
		revoke = "run `nomad acl token delete " + quote.Shell(s.extra.Accessor) + "`"
	}
	if s.claim.Doubt {
		return fault.New(fault.Refused, "%w", ErrLost).Next("%s, and %s", revoke, mintAnother)
	} else if err := s.expired(); err != nil {
		return err
	}
	keys, _ := s.api(m, secret.Value{}).SigningKeys(ctx) // then the cluster cannot be told
	if s.extra.Key != "" && len(keys) > 0 && !slices.Contains(keys, s.extra.Key) {
		return fault.New(fault.Refused, "%w than the one at %s", ErrOtherCluster, s.finder.Client.Address).
			Next("give that cluster's address with --address, or mint a ticket with this one")
	}
	return fault.New(fault.Refused, "%w", ErrSpent).
		Next("%s; unless it was cancelled, has expired or was spent by a machine of yours, it was stolen: %s",
			mintAnother, revoke)
}

func (s *session) verifyToken(ctx context.Context, m *membership) error {
	out, err := credfolder.Open(s.FS, s.Spec, m.Dir, "")
	if err != nil {
		return err
	}
	token, err := out.Token()
	if err != nil {
		return err
	}
	if err := s.connect(ctx, m); err != nil {
		return err
	}
	err = s.api(m, token).Do(ctx, http.MethodGet, "/v1/acl/token/self", nil, nil)
	if errors.Is(err, hashi.ErrDenied) || errors.Is(err, hashi.ErrNotFound) {
		return fault.New(fault.Refused, "Nomad no longer accepts this machine's token").Next(mintAnother)
	}
	return err
}
