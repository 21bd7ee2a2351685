package vault

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func (s *session) loginAsMachine(ctx context.Context, m *membership) error {
	if m.Mode == modeAWS {
		return s.login(ctx, m, "auth/"+cmp.Or(hashi.Trim(s.options.AWS.Mount), modeAWS), s.signed)
	}
	return s.login(ctx, m, "auth/"+cmp.Or(hashi.Trim(s.options.JWT.Mount), modeJWT), map[string]any{"role": s.options.JWT.Role, "jwt": s.spend.Reveal()})
}

func (s *session) loginAppRole(ctx context.Context, m *membership, secretID string) error {
	roleID := cmp.Or(s.options.RoleID, m.Wrapping.RoleID) // the config's may have been corrected since the unwrap
	return s.login(ctx, m, m.Wrapping.AppRoleMount(), map[string]any{"role_id": roleID, "secret_id": secretID})
}

// login makes a new token each time. One whose reply is lost is held by nobody, and lapses by itself.
func (s *session) login(ctx context.Context, m *membership, mount string, body map[string]any) error {
	r, err := s.api(m, secret.Value{}).Call(ctx, http.MethodPost, mount+"/login", body)
	switch {
	case errors.Is(err, hashi.ErrUpstream):
		return fault.New(fault.Unreachable, "Vault cannot reach AWS: %w", err).
			Next("check Vault's way to STS, then run again")
	case fault.Is(err, fault.Refused) && !errors.Is(err, hashi.ErrNamespace):
		return fault.New(fault.Refused, "the login was refused: %w", err).Next("%s", loginHint(m.Mode, err))
	case err != nil:
		return err
	case r.Auth == nil || r.Auth.ClientToken == "":
		return fault.New(fault.Refused, "%s/login gave no token", mount).Next("turn off MFA for that mount; nobody is there to answer it")
	}
	s.adopt(m, r)
	s.loggedIn = true
	return nil
}

func loginHint(mode string, err error) string {
	switch {
	case errors.Is(err, hashi.ErrSecretIDAddress):
		return "this secret id was made for other addresses; " +
			"correct the cidr_list that it is made with, and " + mintAnother
	case errors.Is(err, hashi.ErrSourceAddress):
		return "add this machine's address to the role's secret_id_bound_cidrs and token_bound_cidrs, then run again"
	case errors.Is(err, hashi.ErrDenied):
		return "check that the auth mount exists, that the role's token_bound_cidrs allow this machine, and " +
			"that failed logins have not locked it out (`vault read sys/locked-users`), then run again"
	case mode == modeAppRole:
		return "if vault.role_id is set, check it; or else the secret id has expired or is used up, " +
			"perhaps by a login of ours whose reply was lost; " + mintAnother
	case mode == modeAWS:
		return "check the role's bound_iam_principal_arn, and that vault.aws.server_id and vault.aws.region match the mount's config"
	}
	return "check that the JWT is fresh, and that the role's bound claims and audiences match it"
}
