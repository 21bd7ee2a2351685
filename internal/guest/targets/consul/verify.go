package consul

import (
	"context"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Verify implements [target.Credential]. It tries the token that the agent and the CLI use, not the journal's copy.
func (c *credential) Verify(ctx context.Context) error {
	out, err := c.folder()
	if err != nil {
		return err
	} else if c.member.Mode != modeAutoConfig {
		return out.Verify(c.member.Token, func(token secret.Value) error { return c.checkRights(ctx, token) })
	}
	_, token, err := out.persisted()
	if err != nil {
		return err
	} else if token.Empty() {
		return fault.New(fault.Local, "there is no token in %s", out.persistedPath()).Next(mintIntro, c.member.Node)
	} else if err := c.checkRights(ctx, token); err != nil {
		return err
	}
	return out.checkCertificate(c.member, c.finder.Client.Seen().Time)
}

// checkRights fails for a token that the servers do not know, or that has nothing left to give it a right.
func (c *credential) checkRights(ctx context.Context, token secret.Value) error {
	if self, err := c.lookUp(ctx, token); err != nil || len(self.NodeIdentities)+len(self.Policies) > 0 {
		return err
	}
	var others struct{ Roles, ServiceIdentities, TemplatedPolicies []any }
	err := c.api(token).Do(ctx, http.MethodGet, "/v1/acl/token/self", nil, &others)
	if err != nil || len(others.Roles)+len(others.ServiceIdentities)+len(others.TemplatedPolicies) > 0 {
		return err
	}
	return fault.New(fault.Refused, "%w: the token of the node %q has no policy, role or identity left",
		target.ErrNoRights, c.member.Node).Next("give them back to it, or %s", c.replacement())
}
