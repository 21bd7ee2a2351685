//go:build lab

package compat_test

import (
	"net/http"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// lasting drops cleanups, so that a server outlives the test that started it. It ends with the lab.
type lasting struct{ *testing.T }

func (lasting) Cleanup(func()) {}

// shared returns a function that starts a server the first time that a test asks for it.
func shared[S any](start func(lasting) *S) func(*testing.T) *S {
	var (
		mu     sync.Mutex
		server *S
	)
	return func(t *testing.T) *S {
		mu.Lock()
		defer mu.Unlock()
		if server == nil {
			server = start(lasting{t})
		}
		return server
	}
}

var (
	sharedLXD    = shared(func(t lasting) *lab.Server { return lab.StartServer(t, lab.LXD) })
	sharedIncus  = shared(func(t lasting) *lab.Server { return lab.StartServer(t, lab.Incus) })
	sharedConsul = shared(startConsul)
	sharedVault  = shared(startVault)
	sharedNomad  = shared(startNomad)
)

type consulServer struct {
	*lab.Consul
	signer *lab.Signer
	method string
}

// startConsul takes the auto_config stanza from the released program, as a cluster that is in use has done.
func startConsul(t lasting) *consulServer {
	signer := lab.NewSigner(t)
	stanza := lab.Exec(t, released.command(t.T, lab.NewMachine(t),
		"mint", "consul", "--auto-config", "--signing-key", signer.KeyFile, "--print-server-config")).Expect(t, 0)
	c := lab.StartConsul(t, lab.ConsulOptions{Servers: 1, Extra: stanza.Stdout})
	return &consulServer{c, signer, c.NewAuthMethod(t, signer)}
}

type vaultServer struct {
	*lab.Vault
	signer *lab.Signer
	policy string
	// The tokens of the first JWT mount can be extended. Those of the second are renewed by a new login.
	extending, replacing string
}

func startVault(t lasting) *vaultServer {
	v := &vaultServer{Vault: lab.StartVault(t, lab.VaultOptions{}), signer: lab.NewSigner(t)}
	v.Put(t, "app", map[string]any{"password": "open sesame"})
	v.policy = v.NewPolicy(t, "secret/data/app")
	v.Call(t, http.MethodPost, "sys/auth/approle", map[string]string{"type": "approle"}, nil)
	v.Call(t, http.MethodPost, "auth/approle/role/web",
		map[string]any{"token_policies": v.policy, "token_ttl": "1h", "secret_id_num_uses": 1}, nil)
	login := func(role map[string]any) string {
		mount := v.NewJWTLogin(t, v.signer, "web", v.policy)
		role["role_type"], role["token_ttl"] = "jwt", "1h"
		v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", role, nil)
		return mount
	}
	v.extending, v.replacing = login(map[string]any{}), login(map[string]any{"token_num_uses": 1000})
	return v
}

type nomadServer struct {
	*lab.Nomad
	policy string
}

func startNomad(t lasting) *nomadServer {
	n := lab.StartNomad(t, lab.NomadOptions{})
	return &nomadServer{n, n.NewPolicy(t, `namespace "default" { capabilities = ["list-jobs"] }`)}
}
