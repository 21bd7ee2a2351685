package vault

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Verify implements [target.Credential]. Wrapped data leaves no token to try, so then it only proves the server, and
// only for somebody who asks.
func (c *credential) Verify(ctx context.Context) error {
	if c.member.Mode == modeKV && c.job.Unattended {
		return nil
	} else if err := c.connect(ctx); err != nil || c.member.Mode == modeKV {
		return err
	}
	out, err := c.openFolder()
	if err != nil {
		return err
	}
	return out.Verify(c.member.Token, func(token secret.Value) error {
		if err := c.checkProxy(ctx); err != nil {
			return err
		} else if token.Reveal() != c.member.Token { // nothing says whether its uses are counted
			return c.try(ctx, token.Reveal())
		} else if err := c.lookUp(ctx); err != nil {
			return err
		}
		return c.checkRights(ctx)
	})
}

func (c *credential) lookUp(ctx context.Context) error {
	if !c.member.Counted { // a lookup would take one of its uses
		_, err := c.as(c.member.Token).Call(ctx, http.MethodGet, "auth/token/lookup-self", nil)
		if !fault.Is(err, fault.Refused) || errors.Is(err, hashi.ErrNamespace) {
			return err
		} else if errors.Is(err, hashi.ErrUnknownToken) {
			return c.rejected(err)
		}
	}
	return c.try(ctx, c.member.Token) // without the default policy, a good token may not look itself up
}

// checkRights fails for a token that once had rights on some mount, and has none. A token keeps the names of its
// policies when they are deleted or emptied, so only the mounts that it is shown can tell. Asking takes no use.
func (c *credential) checkRights(ctx context.Context) error {
	m, api := c.member, c.as(c.member.Token)
	if !m.Entitled && len(m.Secrets) == 0 {
		return nil
	}
	if reply, err := api.Call(ctx, http.MethodGet, hashi.MountsPath, nil); err != nil || showsMounts(reply) {
		return nil //nolint:nilerr // The token is known to be valid, and no more can be told.
	}
	for path := range m.Secrets { // which may be in a child namespace, or in one of Vault's own mounts
		if _, err := api.Call(ctx, http.MethodGet, hashi.MountsPath+"/"+path, nil); !errors.Is(err, hashi.ErrDenied) {
			return nil
		}
	}
	return fault.New(fault.Refused, "%w: the Vault token's policies %v allow nothing on any mount", target.ErrNoRights,
		m.Policies).Next("write those policies again, or %s", freshToken)
}

// showsMounts reports whether a list of a token's mounts has any but those that every Vault has.
func showsMounts(reply *hashi.Reply) bool {
	builtIn := []string{"system", "identity", "cubbyhole", "token", "agent_registry"}
	for _, class := range hashi.Fields(reply.Data) {
		mounts, _ := class.(map[string]any)
		for _, mount := range mounts {
			fields, _ := mount.(map[string]any)
			if kind, _ := fields["type"].(string); !slices.Contains(builtIn, strings.TrimPrefix(kind, "ns_")) {
				return true
			}
		}
	}
	return false
}
