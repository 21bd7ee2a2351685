package vault

import (
	"context"
	"errors"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrProxy means that Vault would see a proxy's token in place of ours.
var ErrProxy = errors.New("a proxy there puts a token of its own on every request")

// checkProxy finds a Vault Agent or Vault Proxy with use_auto_auth_token = "force". Behind one, an unwrap fails as
// if the token were spent, and a renewal or a revocation hits the proxy's token.
func (c *client) checkProxy(ctx context.Context) error {
	// Vault itself rarely shows a mount to nobody, so its audit log is spared the bad token that comes next.
	for _, token := range []string{"", "tokenjoin-proxy-check"} {
		r, err := c.as(token).Call(ctx, http.MethodGet, hashi.MountsPath, nil)
		if fault.IsTemporary(err) {
			return err
		} else if err != nil {
			return nil //nolint:nilerr // A refusal shows that no token was put in.
		}
		if mounts, _ := hashi.Fields(r.Data)["secret"].(map[string]any); len(mounts) == 0 {
			return nil
		}
	}
	return c.proxied()
}

func (c *client) proxied() error {
	return fault.New(fault.Usage, "%s: %w", c.finder.Client.Address, ErrProxy).
		Next(`give Vault's own address with --address, or change the proxy's use_auto_auth_token ` +
			`from "force" to true; no new token is needed`)
}

// connectAsSelf is for requests that act on the token which they carry.
func (c *client) connectAsSelf(ctx context.Context) error {
	if err := c.connect(ctx); err != nil {
		return err
	}
	return c.checkProxy(ctx)
}
