//go:build lab

package vault_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultRefusesSignsOfInterception(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	const expectToken = "creation_path: auth/token/create"

	t.Run("creation path", func(t *testing.T) {
		for _, k := range []e2e.VaultTicket{v.NewTicket(t, "--kv", path),
			v.Bare(t, http.MethodPost, "sys/wrapping/wrap", map[string]string{"a": "b"})} {
			a := k.Given(t, v.Direct(expectToken))
			result := a.Join(t)
			e2e.WantFailure(t, result, e2e.ExitRefused, "interception", "auth/token/create")
			a.WantUnspent(t, result)
		}
	})
	t.Run("a mistyped creation path can be corrected", func(t *testing.T) {
		a := v.Bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}).
			Given(t, v.Direct(expectToken+"d"))
		e2e.WantFailure(t, a.Join(t), e2e.ExitRefused, "creation_path")
		a.GiveConfig(t, v.Direct(expectToken))
		a.WantJoined(t, a.Join(t))
	})
	t.Run("already unwrapped", func(t *testing.T) {
		for config, k := range map[string]e2e.VaultTicket{
			"": v.NewTicket(t, "--policy", policy),
			v.Direct(expectToken): v.Bare(t, http.MethodPost, "auth/token/create",
				map[string]any{"policies": []string{policy}}),
		} {
			v.Call(t, http.MethodPost, "sys/wrapping/unwrap", map[string]string{"token": k.Wrapping}, nil)
			a := k.Given(t, config)
			for _, result := range []lab.Result{a.Check(t), a.Join(t), a.Join(t)} {
				e2e.WantFailure(t, result, e2e.ExitRefused, "already unwrapped", "interception", "audit log")
				a.WantNoSecret(t, result)
			}
		}
	})
	t.Run("expiry is not one", func(t *testing.T) {
		k := v.NewTicket(t, "--policy", policy, "--ttl", "1s")
		lab.Eventually(t, func() error {
			if k.Live(t) {
				return errors.New("the token is live")
			}
			return nil
		})
		result := k.Given(t, "").Join(t)
		if e2e.WantFailure(t, result, e2e.ExitRefused, "expired", "mint another"); strings.Contains(result.Stderr,
			"interception") {
			t.Errorf("a false alarm from %v", result)
		}
	})
}

func TestVaultBadConfigSpendsNothing(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	secretID := "auth/" + v.NewAppRole(t, policy) + "/role/web/secret-id"
	data, bare := v.NewTicket(t, "--kv", path), v.Bare(t, http.MethodPost, secretID, nil)
	for word, a := range map[string]e2e.Attempt{
		"vault.creation_path": bare.Given(t, v.Direct("")),
		"vault.role_id":       bare.Given(t, v.Direct("creation_path: "+secretID)),
		"--address":           bare.Given(t, "joins: {default: {vault: {creation_path: auth/token/create}}}"),
		"vault.read":          data.Given(t, v.Direct("read: {app: "+path+"}")),
		"wrong namespace":     data.Given(t, v.Direct("namespace: team")),
	} {
		result := a.Join(t)
		e2e.WantFailure(t, result, e2e.ExitUsage, word)
		a.WantUnspent(t, result)
	}
}

// Vault's free edition has no namespaces, and would serve a request for any from its root.
func TestVaultUnknownNamespace(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, _ := v.NewSecret(t, map[string]any{"key": "value"})
	full := strings.Replace(path, "/", "/data/", 1)
	a := v.Bare(t, http.MethodGet, full, nil).Given(t, v.Direct("namespace: team, creation_path: "+full))
	result := a.Join(t)
	e2e.WantFailure(t, result, e2e.ExitRefused, "wrong namespace", "team")
	a.WantUnspent(t, result)
	a.GiveConfig(t, v.Direct("creation_path: "+full))
	a.WantJoined(t, a.Join(t))

	mint := v.Tokenjoin("mint", "vault", "--kv", path)
	mint.Env = append(mint.Env, "VAULT_NAMESPACE=team")
	e2e.WantFailure(t, lab.Exec(t, mint), e2e.ExitRefused, "wrong namespace")
}

func TestVaultReadCanBeCorrected(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	name, policy := lab.UniqueName("late"), v.NewPolicy(t, "secret/data/other")
	a := v.NewTicket(t, "--policy", policy).Given(t, "")
	file := filepath.Join(a.Dir, "key")
	config := func(field string) string {
		return "joins: {default: {vault: {read: {app: secret/" + name + "}}, files: [{path: " + file +
			", template: '{{.secrets.app." + field + "}}'}]}}"
	}
	a.GiveConfig(t, config("typo"))
	e2e.WantFailure(t, a.Join(t), e2e.ExitRefused, "permission denied", "secret/data/"+name, policy, "no new token")

	v.Call(t, http.MethodPut, "sys/policies/acl/"+policy,
		map[string]string{"policy": `path "secret/data/*" {capabilities = ["read"]}`}, nil)
	e2e.WantFailure(t, a.Join(t), e2e.ExitRefused, "no secret at")

	v.Put(t, name, map[string]any{"key": "s3cr3t"})
	e2e.WantFailure(t, a.Join(t), e2e.ExitLocal, `no field "typo"`, "no new token")

	// A field that is added to the secret afterwards is found too.
	v.Put(t, name, map[string]any{"key": "s3cr3t", "added": "later"})
	a.GiveConfig(t, config("added"))
	a.WantJoined(t, a.Join(t))
	if got := lab.ReadFile(t, file); got != "later" {
		t.Errorf("rendered %q", got)
	}
}

func TestVaultSecretIDHasItsOwnWindow(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	mount, proxy := v.NewAppRole(t, "web"), lab.NewProxy(t, lab.FreeAddress(), v.Address())
	a := v.NewTicket(t, "--approle", "web", "--mount", mount, "--address", proxy.Address).Given(t, "")
	proxy.DropWhen(func(now lab.Moment) bool {
		return now == lab.BeforeReply &&
			v.CallAs(t, v.Root, "LIST", "auth/"+mount+"/role/web/secret-id", nil).Status == http.StatusNotFound
	})
	a.Join(t, "--timeout=3s").Expect(t, e2e.ExitUnreached)
	proxy.DropWhen(nil)
	e2e.WantFailure(t, a.Join(t), e2e.ExitRefused, "secret id", "reply was lost")

	a.Ticket = v.NewTicket(t, "--approle", "web", "--mount", mount)
	a.Present = e2e.ByFile(t, a.Machine, a.Text())
	a.WantJoined(t, a.Join(t))
}

func TestVaultMintRefusals(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	deleted, _ := v.NewSecret(t, map[string]any{"key": "value"})
	v.Call(t, http.MethodDelete, strings.Replace(deleted, "/", "/data/", 1), nil, nil)
	open := lab.UniqueName("role")
	v.Call(t, http.MethodPost, "auth/token/roles/"+open, map[string]any{"orphan": true}, nil)
	var weak struct{ Auth map[string]any }
	v.Call(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}, &weak)

	for _, c := range []struct {
		flags, env, word string
		exit             int
	}{
		{"", "", "one thing", e2e.ExitUsage},
		{"--policy a --kv b", "", "one thing", e2e.ExitUsage},
		{"--policy a --field b", "", "--field", e2e.ExitUsage},
		{"--policy Root", "", "own rights", e2e.ExitUsage},
		{"--token-role " + open, "", "own rights", e2e.ExitUsage},
		{"--kv " + path + " --field typo", "", "its fields are: key", e2e.ExitUsage},
		{"--kv secret/absent", "", "no secret at", e2e.ExitRefused},
		{"--kv " + deleted, "", "no secret at", e2e.ExitRefused},
		{"--approle absent --mount " + v.NewAppRole(t, policy), "", "absent", e2e.ExitRefused},
		{"--policy " + policy, "VAULT_TOKEN=" + weak.Auth["client_token"].(string), "permission denied",
			e2e.ExitRefused},
		{"--policy " + policy, "VAULT_CACERT=", "VAULT_CACERT", e2e.ExitUnproven},
	} {
		t.Run(c.word, func(t *testing.T) {
			cmd := v.Tokenjoin(append([]string{"mint", "vault"}, strings.Fields(c.flags)...)...)
			cmd.Env = append(cmd.Env, strings.Fields(c.env)...)
			result := lab.Exec(t, cmd)
			if e2e.WantFailure(t, result, c.exit, c.word); result.Stdout != "" {
				t.Errorf("want nothing on stdout from %v", result)
			}
		})
	}
}

func TestVaultVariablesOnTheGuestAreIgnored(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	identity := lab.NewKeyPair(t, time.Now().Add(-time.Hour))
	var requests atomic.Int32
	other := lab.NewProxy(t, lab.FreeAddress(),
		lab.ServeTLS(t, identity, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) })))
	env := []string{
		"VAULT_SKIP_VERIFY=true", "VAULT_NAMESPACE=other", "VAULT_TOKEN=" + v.Root, "VAULT_WRAP_TTL=5m",
		"VAULT_TLS_SERVER_NAME=lab",
		"VAULT_CACERT=" + lab.WriteFile(t, filepath.Join(lab.Dir(t), "ca.pem"), identity.Certificate),
	}
	for _, name := range []string{"VAULT_ADDR", "VAULT_AGENT_ADDR", "VAULT_PROXY_ADDR", "VAULT_HTTP_PROXY"} {
		env = append(env, name+"=https://"+other.Address)
	}
	a := v.NewTicket(t, "--policy", policy).Given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	a.Env = env
	a.WantJoined(t, a.Join(t))
	if other.Connections() != 0 {
		t.Error("a variable chose the server")
	}

	a = v.NewTicket(t, "--policy", policy, "--address", other.Address).Given(t, "")
	a.Env = env
	if e2e.WantFailure(t, a.Join(t, e2e.Briefly), e2e.ExitUnproven); requests.Load() != 0 {
		t.Error("a variable proved the server")
	}
}

func TestVaultSealed(t *testing.T) {
	t.Parallel()
	v := e2e.VaultCluster{Vault: lab.StartVault(t, lab.VaultOptions{})}
	a := v.NewTicket(t, "--policy", "web").Given(t, "")
	v.Seal(t)
	e2e.WantFailure(t, a.Join(t, e2e.Briefly), e2e.ExitUnreached, "sealed", "vault operator unseal")
	e2e.WantFailure(t, lab.Exec(t, v.Tokenjoin("mint", "vault", "--policy", "web", e2e.Briefly)), e2e.ExitUnreached,
		"sealed", "vault operator unseal")

	run := lab.Start(t, a.JoinCommand())
	e2e.AwaitProgress(t, run)
	v.Unseal(t)
	a.WantJoined(t, run.Wait(t))
}

func TestVaultStandby(t *testing.T) {
	t.Parallel()
	v := e2e.VaultCluster{Vault: lab.StartVault(t, lab.VaultOptions{Servers: 2})}
	standby := v.Servers[1].Address
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	forwarded := v.NewTicket(t, "--policy", policy, "--address", standby).
		Given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	forwarded.WantJoined(t, forwarded.Join(t))

	redirected := v.NewTicket(t, "--policy", policy, "--address", v.Redirecting(t, v.Servers[1], "")).Given(t, "")
	redirected.WantJoined(t, redirected.Join(t))
	if env := lab.ReadFile(t, redirected.Out+"/tokenjoin.env"); !strings.Contains(env, v.Address()) {
		t.Error("VAULT_ADDR is not the active server")
	}
	stranger := lab.ServeTLS(t, e2e.NewPair(t), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a server that the CA does not prove got a request")
	}))
	for _, location := range []string{"https://" + stranger, "http://" + stranger} {
		misled := v.NewTicket(t, "--policy", policy, "--address", v.Redirecting(t, v.Servers[1], location)).Given(t, "")
		misled.WantUnspent(t, misled.Join(t, e2e.Once).Expect(t, e2e.ExitUnreached))
	}

	alone := v.NewTicket(t, "--policy", policy, "--address", standby).Given(t, "")
	v.Servers[0].Stop()
	e2e.WantFailure(t, alone.Join(t, "--timeout=3s"), e2e.ExitUnreached, "standby", "active server")
	if entries, _ := os.ReadDir(alone.Out); len(entries) != 0 || !alone.Present() ||
		e2e.OnlyJoin(t, alone.Status(t, "--json", alone.Flags[0], alone.Flags[1])).State != "offered" {
		t.Error("want the token unsent and in place")
	}
}
