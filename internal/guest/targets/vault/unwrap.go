package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Errors that callers and tests tell apart.
var (
	ErrCreationPath = errors.New("the wrapping token was not made by the expected request, " + intercepted)
	ErrUnwrapped    = errors.New("the wrapping token was already unwrapped by someone else, " + intercepted)
	ErrOtherCluster = errors.New("the ticket was minted by another Vault cluster")
	ErrExpired      = errors.New("the wrapping token has expired")
	ErrLost         = errors.New("the wrapping token is spent and its answer is lost: " +
		"this machine was interrupted while it unwrapped it, or else someone has intercepted it since")
)

const (
	intercepted  = "which is a sign of interception"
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
func (x *exchange) lookUp(ctx context.Context) error {
	m := x.member
	body := map[string]string{"token": x.token.Reveal()}
	r, err := x.as("").Call(ctx, http.MethodPost, "sys/wrapping/lookup", body)
	if err != nil {
		return x.explainLookup(ctx, err)
	}
	var info struct {
		CreationPath string    `json:"creation_path"`
		CreationTime time.Time `json:"creation_time"`
	}
	if _ = json.Unmarshal(r.Data, &info); !samePath(info.CreationPath, m.Wrapping.CreationPath, m.Namespace) {
		const format = "%w: it came from %q, not %q"
		return fault.New(fault.Refused, format, ErrCreationPath, info.CreationPath, m.Wrapping.CreationPath).
			Next("it was left unspent; if vault.creation_path is right, " + investigate)
	}
	x.wrappedAt = info.CreationTime.Truncate(time.Second)
	return nil
}

func samePath(got, want, namespace string) bool {
	return hashi.Trim(got) == want || namespace != "" && hashi.Trim(got) == namespace+"/"+want
}

// unwrap is the one request that spends the token. It goes as the client's token alone.
func (x *exchange) unwrap(ctx context.Context) error {
	m := x.member
	a := x.as(x.token.Reveal())
	a.MaxReply = maxUnwrapped
	r, err := a.Call(ctx, http.MethodPost, "sys/wrapping/unwrap", nil)
	switch {
	case errors.Is(err, hashi.ErrTooLarge):
		return fault.Of(err).Next("split it into smaller secrets, and " + mintAnother)
	case fault.Is(err, fault.Refused) && !errors.Is(err, hashi.ErrNamespace):
		// Only a lookup tells a token that is gone from a request that did not reach Vault as it was sent.
		if gone := x.lookUp(ctx); gone != nil {
			return gone
		} else if errors.Is(err, hashi.ErrUnknownWrapper) {
			return x.proxied()
		}
		return fault.Of(err).Next(passWrapping)
	case err != nil:
		return err
	}
	if m.Data = r.Data; r.Auth != nil {
		// The reply tells the token's life as it was when it was wrapped.
		if !x.wrappedAt.IsZero() && r.Auth.LeaseDuration > 0 {
			age := max(x.now().Sub(x.wrappedAt), 0)
			r.Auth.LeaseDuration = max(r.Auth.LeaseDuration-int(age.Seconds()), 1)
		}
		m.adopt(r, x.now())
	} else if m.Mode == modeToken {
		// Some requests under auth/ give data, which must not be dropped now that it is paid for.
		m.Mode = modeKV
	}
	return nil
}

// explainLookup is for a lookup that failed. Vault says the same of a token that is spent, expired or another
// cluster's.
func (x *exchange) explainLookup(ctx context.Context, err error) error {
	switch {
	case !fault.Is(err, fault.Refused) || errors.Is(err, hashi.ErrNamespace):
		return err
	case !errors.Is(err, hashi.ErrUnknownWrapper):
		return fault.Of(err).Next(passWrapping)
	}
	now := x.now()
	if !x.expires.IsZero() && !now.Before(x.expires) {
		return fault.New(fault.Refused, "%w, at %s", ErrExpired, x.expires.Format(time.RFC3339)).Next(mintAnother)
	}
	if err := x.checkCluster(ctx); err != nil {
		return err
	}
	var earlier claim
	_ = json.Unmarshal(x.job.Claim, &earlier) // there may be none
	switch {
	case x.job.Resumed && earlier.Sent:
		return fault.New(fault.Refused, "%w", ErrLost).Next(investigate)
	case x.expires.IsZero(), now.IsZero():
		const format = "%w; or else it has expired, or is for another server or namespace"
		return fault.New(fault.Refused, format, ErrUnwrapped).Next("unless it is older than its TTL, " + investigate)
	}
	return fault.New(fault.Refused, "%w; or else `mint --wait` gave up, and cancelled it", ErrUnwrapped).
		Next("if it was cancelled, or a machine of yours has spent it, just mint another; if not, " + investigate)
}

// checkCluster catches a cluster that shares its CA with the ticket's.
func (x *exchange) checkCluster(ctx context.Context) error {
	health, err := x.as("").Health(ctx)
	if fault.IsTemporary(err) && hashi.Status(err) == 0 {
		return err
	} else if x.minted.Cluster == "" || health.ClusterID == "" || health.ClusterID == x.minted.Cluster {
		return nil
	}
	return fault.New(fault.Refused, "%w than the one at %s", ErrOtherCluster, x.finder.Client.Address).
		Next("give that cluster's address with --address, or mint a ticket with this one")
}
