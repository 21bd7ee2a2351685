package vault

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// credential is a token and the secrets that were read with it, or else wrapped data.
type credential struct {
	target.Basic
	*client
	grant *journal.Grant
	// failed are the paths that could not be read in this run, and failure is the first one's error.
	failed  []string
	failure error
}

// Load implements [target.Target].
func (t Target) Load(job target.Job, grant *journal.Grant) (target.Credential, error) {
	m, err := decode(grant)
	if err != nil {
		return nil, err
	}
	c, err := t.newClient(job, m)
	return &credential{client: c, grant: grant}, err
}

// ID implements [target.Credential].
func (c *credential) ID() string {
	return cmp.Or(c.member.Token, c.member.secretAccessor(), c.member.Wrapping.CreationPath)
}

// Verify implements [target.Credential]. Wrapped data leaves no token to try, so then it only proves the server.
func (c *credential) Verify(ctx context.Context) error {
	if err := c.connect(ctx); err != nil || c.member.Mode == modeKV {
		return err
	}
	out, err := c.openFolder()
	if err != nil {
		return err
	}
	token, err := out.Token()
	if err != nil {
		return err
	}
	if err := c.checkProxy(ctx); err != nil {
		return err
	}
	if !c.member.Counted { // a lookup would take one of its uses
		_, err = c.as(token.Reveal()).Call(ctx, http.MethodGet, "auth/token/lookup-self", nil)
		if !fault.Is(err, fault.Refused) || errors.Is(err, hashi.ErrNamespace) {
			return err
		} else if errors.Is(err, hashi.ErrUnknownToken) {
			return c.rejected(err)
		}
	}
	return c.try(ctx, token.Reveal()) // without the default policy, a good token may not look itself up
}
