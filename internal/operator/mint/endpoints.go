package mint

import (
	"log/slog"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator/nomad"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// New returns a service for the servers that the variables name.
func New(getenv func(string) string, log *slog.Logger) *Service {
	network := pinned.System()
	return &Service{Log: log, Servers: Servers{
		LXD:    func(remote string) (LXDServer, error) { return lxd.NewOperator(getenv, network, remote, log) },
		Consul: func() (ConsulServer, error) { return consul.NewOperator(getenv, network, log) },
		Vault:  func() (VaultServer, error) { return vault.NewOperator(getenv, network, log) },
		Nomad:  func() (NomadServer, error) { return nomad.NewOperator(getenv, network, log) },
	}}
}

// Configured returns the kinds of ticket server for which the environment has an address or a token.
func Configured(getenv func(string) string) (kinds []string) {
	for kind, variables := range map[string][]string{
		Consul: {"CONSUL_HTTP_ADDR", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE"},
		Vault:  {"VAULT_ADDR"},
		Nomad:  {"NOMAD_ADDR", "NOMAD_TOKEN"},
	} {
		if slices.ContainsFunc(variables, func(name string) bool { return getenv(name) != "" }) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}
