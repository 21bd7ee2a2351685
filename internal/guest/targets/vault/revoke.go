package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// ManualSteps implements [target.Credential].
func (c *credential) ManualSteps() (steps []journal.ManualStep, _ error) {
	m := c.member
	if m.Mode == modeKV {
		what := "this machine has seen the secret at " + m.Wrapping.CreationPath + "; change it if that matters"
		steps = append(steps, journal.ManualStep{What: what})
	}
	if m.Token != "" {
		steps = append(steps, c.tokenStep())
	}
	if c.ownsSecretID() {
		steps = append(steps, m.secretIDStep())
	}
	return steps, nil
}

// Revoke implements [target.Credential]. A token takes its leases and its child tokens with it.
func (c *credential) Revoke(ctx context.Context) (left []journal.ManualStep, err error) {
	m := c.member
	if m.Token == "" {
		return c.ManualSteps()
	}
	if err := c.connectAsSelf(ctx); errors.Is(err, ErrProxy) {
		return c.ManualSteps()
	} else if err != nil {
		return nil, err
	}
	api := c.as(m.Token)
	if c.ownsSecretID() {
		body := map[string]string{"secret_id_accessor": m.secretAccessor()}
		switch err := api.Do(ctx, http.MethodPost, hashi.VaultPath(m.destroyPath()), body, nil); {
		case errors.Is(err, hashi.ErrUnknownAccessor):
		case fault.Is(err, fault.Refused):
			left = append(left, m.secretIDStep())
		case err != nil:
			return nil, err
		}
	}
	switch err = api.Do(ctx, http.MethodPost, "/v1/auth/token/revoke-self", nil, nil); {
	case errors.Is(err, hashi.ErrUnknownToken):
	case fault.Is(err, fault.Refused):
		left = append(left, c.tokenStep())
	case err != nil:
		return nil, err
	}
	return left, nil
}

// ownsSecretID reports whether there is a reusable secret id, and no credential that stays needs it.
func (c *credential) ownsSecretID() bool {
	accessor := c.member.secretAccessor()
	return accessor != "" && !slices.ContainsFunc(c.job.Others, func(other target.Other) bool {
		var m membership
		return json.Unmarshal(other.Data(), &m) == nil && m.secretAccessor() == accessor
	})
}

func (m *membership) destroyPath() string {
	return path.Dir(m.Wrapping.CreationPath) + "/secret-id-accessor/destroy"
}

func (m *membership) command(verb string) string {
	if m.Namespace != "" {
		verb += " -namespace=" + quote.Shell(m.Namespace)
	}
	return "vault " + verb + " "
}

// revokedBy names the command that ends all that came of one ticket or login. It takes an accessor, since the machine's
// name would also stand for the ticket that has replaced this one.
func revokedBy(accessor string) string {
	return " (`tokenjoin revoke vault " + quote.Shell(accessor) + "` also ends it)"
}

func (c *credential) tokenStep() journal.ManualStep {
	m := c.member
	if m.Accessor == "" {
		return journal.ManualStep{What: "a batch token cannot be revoked, and works until it expires"}
	}
	what := "the token may still be valid"
	if m.secretAccessor() == "" || c.ownsSecretID() { // or else the command would end a secret id that is in use
		what += revokedBy(m.Accessor)
	}
	return journal.ManualStep{What: what, Command: m.command("token revoke") + "-accessor " + quote.Shell(m.Accessor)}
}

func (m *membership) secretIDStep() journal.ManualStep {
	return journal.ManualStep{
		What: "the secret id may still be good for a login" + revokedBy(m.secretAccessor()),
		Command: m.command("write") + quote.Shell(m.destroyPath()) +
			" secret_id_accessor=" + quote.Shell(m.secretAccessor()),
	}
}
