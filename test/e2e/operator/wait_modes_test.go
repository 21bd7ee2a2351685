//go:build lab

package operator_test

import (
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func startedOnce[S any](start func(lab.T) S) func(*testing.T) S {
	var once sync.Once
	var server S
	return func(t *testing.T) S {
		once.Do(func() { server = start(e2e.Lasting{T: t}) })
		return server
	}
}

// otherTicketServers have the same datacenter and region as the shared ones. They are for tests that sweep, or
// count all that a server holds, and so are not parallel.
var otherTicketServers = e2e.TicketServers{
	Consul: startedOnce(func(t lab.T) e2e.ConsulCluster { return e2e.StartConsul(t, 1) }),
	Vault: startedOnce(func(t lab.T) e2e.VaultCluster {
		return e2e.VaultCluster{Vault: lab.StartVault(t, lab.VaultOptions{})}
	}),
	Nomad: startedOnce(func(t lab.T) e2e.NomadCluster {
		return e2e.StartNomadCluster(t, lab.NomadOptions{Extra: `acl { token_min_expiration_ttl = "1s" }`})
	}),
}
