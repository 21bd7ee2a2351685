package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Why a token will not do.
var (
	// ErrUses means that the reads of a join would leave its token dead.
	ErrUses = errors.New("vault.read would use up the token")
	// ErrRevoked is [target.ErrRevoked] for a Vault token.
	ErrRevoked = fmt.Errorf("%w: the Vault token has expired or was revoked", target.ErrRevoked)
)

// checkUses fails unless a token has a use left after so many reads. Zero uses is no known limit.
func checkUses(uses, reads int, fresh string) error {
	if uses == 0 || uses > reads {
		return nil
	}
	return fault.New(fault.Usage, "%w: its uses left are %d, and the reads take %d", ErrUses, uses, reads).
		Next("remove vault.read and run again; or raise token_num_uses on the role, and %s", fresh)
}

// try asks whether Vault takes a token, at no cost to the token.
func (c *client) try(ctx context.Context, token string) error {
	reply, err := c.as(token).Call(ctx, http.MethodGet, hashi.MountsPath, nil)
	if err == nil && token == c.member.Token && showsMounts(reply) {
		c.member.Entitled = true
	} else if errors.Is(err, hashi.ErrDenied) {
		// A proxy may close the path to everyone, which says nothing of the token.
		if _, closed := c.as("").Call(ctx, http.MethodGet, hashi.MountsPath, nil); closed == nil {
			return c.rejected(err)
		}
	}
	if fault.IsTemporary(err) {
		return err
	}
	return nil
}

// replacement is the step that gets a joined machine a new token.
func (c *client) replacement() string {
	if c.canLogIn() {
		return "log in again with `tokenjoin renew --force`"
	}
	return freshToken
}

// rejected is for a token that Vault no longer takes.
func (c *client) rejected(cause error) error {
	next := c.replacement()
	if errors.Is(cause, hashi.ErrUnknownToken) {
		return fault.New(fault.Refused, "%w, or is used up", ErrRevoked).Next("%s", next)
	}
	return fault.New(fault.Refused, "%w, is used up, or is bound to other addresses: %w", ErrRevoked, cause).
		Next("if the role's token_bound_cidrs leave this machine out, correct them; then %s", next)
}
