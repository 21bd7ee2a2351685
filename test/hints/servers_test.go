//go:build lab

package hints_test

import (
	"sync"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// shared is a server that starts when a scene first needs it, and ends with the lab.
type shared[S any] struct {
	start func(lab.T) *S

	mu     sync.Mutex
	server *S
}

func (h *shared[S]) get(t lab.T) *S {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.server == nil {
		h.server = h.start(lasting{t})
	}
	return h.server
}

type lasting struct{ lab.T }

func (lasting) Cleanup(func()) {}

// lxdCluster is the member that mints, and one other.
type lxdCluster struct {
	*lab.Server
	other *lab.Server
}

var (
	theLXD = shared[lxdCluster]{start: func(t lab.T) *lxdCluster {
		first, second := lab.StartCluster(t, lab.LXD)
		first.AddClusterStorage(t)
		return &lxdCluster{first, second}
	}}
	theConsul = shared[lab.Consul]{start: func(t lab.T) *lab.Consul {
		return lab.StartConsul(t, lab.ConsulOptions{Servers: 1})
	}}
	theVault = shared[lab.Vault]{start: func(t lab.T) *lab.Vault { return lab.StartVault(t, lab.VaultOptions{}) }}
	theNomad = shared[lab.Nomad]{start: func(t lab.T) *lab.Nomad { return lab.StartNomad(t, lab.NomadOptions{}) }}
)

func (s *scene) lxd() *lxdCluster    { return theLXD.get(s) }
func (s *scene) consul() *lab.Consul { return theConsul.get(s) }
func (s *scene) vault() *lab.Vault   { return theVault.get(s) }
func (s *scene) nomad() *lab.Nomad   { return theNomad.get(s) }

// anyToken is for a message that does not depend on the server.
func (s *scene) anyToken() string { return s.vault().Mint(s, "--policy", "web") }
