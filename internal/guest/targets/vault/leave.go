package vault

import (
	"context"
	"errors"
	"net/http"
	"path"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/quote"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Chores implements [join.Leaver].
func (*session) Chores(attempt *journal.Attempt) (chores []journal.ManualStep, err error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	if m.Mode == modeKV {
		chores = append(chores, journal.ManualStep{What: "this machine has seen the secret at " + m.Wrapping.CreationPath + "; change it if that matters"})
	}
	if m.Token != "" {
		chores = append(chores, m.tokenChore())
	}
	if m.secretAccessor() != "" {
		chores = append(chores, m.secretChore())
	}
	return chores, nil
}

// Revoke implements [join.Revoker]. A token takes its leases and its child tokens with it.
func (s *session) Revoke(ctx context.Context, attempt *journal.Attempt) (left []journal.ManualStep, err error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil || m.Token == "" {
		return s.Chores(attempt)
	}
	if err := s.connectAsSelf(ctx, m); errors.Is(err, ErrProxy) {
		return s.Chores(attempt)
	} else if err != nil {
		return nil, err
	}
	a := s.api(m, secret.New(m.Token))
	if accessor := m.secretAccessor(); accessor != "" && s.Leaving {
		body := map[string]string{"secret_id_accessor": accessor}
		err := a.Do(ctx, http.MethodPost, hashi.VaultPath(m.destroyPath()), body, nil)
		switch {
		case errors.Is(err, hashi.ErrUnknownAccessor):
		case fault.Is(err, fault.Refused):
			left = append(left, m.secretChore())
		case err != nil:
			return nil, err
		}
	}
	switch err = a.Do(ctx, http.MethodPost, "/v1/auth/token/revoke-self", nil, nil); {
	case errors.Is(err, hashi.ErrUnknownToken):
	case fault.Is(err, fault.Refused):
		left = append(left, m.tokenChore())
	case err != nil:
		return nil, err
	}
	return left, nil
}

// secretAccessor names a secret id that may still be good for a login.
func (m *membership) secretAccessor() string {
	if unused, _ := hashi.Fields(m.Data)["secret_id_accessor"].(string); m.Mode == modeAppRole && unused != "" {
		return unused
	}
	return m.SecretAccessor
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

func (m *membership) tokenChore() journal.ManualStep {
	if m.Accessor == "" {
		return journal.ManualStep{What: "a batch token cannot be revoked, and works until it expires"}
	}
	return journal.ManualStep{What: "the token may still be valid", Command: m.command("token revoke") + "-accessor " + quote.Shell(m.Accessor)}
}

func (m *membership) secretChore() journal.ManualStep {
	return journal.ManualStep{
		What:    "the secret id may still be good for a login",
		Command: m.command("write") + quote.Shell(m.destroyPath()) + " secret_id_accessor=" + quote.Shell(m.secretAccessor()),
	}
}
