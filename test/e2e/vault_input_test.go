package e2e_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultRefusesSignsOfInterception(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	const expectToken = "creation_path: auth/token/create"

	t.Run("creation path", func(t *testing.T) {
		for _, k := range []vaultTicket{v.newTicket(t, "--kv", path), v.bare(t, http.MethodPost, "sys/wrapping/wrap", map[string]string{"a": "b"})} {
			a := k.given(t, v.direct(expectToken))
			result := a.Join(t)
			wantFailure(t, result, exitRefused, "interception", "auth/token/create")
			a.wantUnspent(t, result)
		}
	})
	t.Run("a mistyped creation path can be corrected", func(t *testing.T) {
		a := v.bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}).given(t, v.direct(expectToken+"d"))
		wantFailure(t, a.Join(t), exitRefused, "creation_path")
		a.GiveConfig(t, v.direct(expectToken))
		a.wantJoined(t, a.Join(t))
	})
	t.Run("already unwrapped", func(t *testing.T) {
		for config, k := range map[string]vaultTicket{
			"":                    v.newTicket(t, "--policy", policy),
			v.direct(expectToken): v.bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}),
		} {
			v.Call(t, http.MethodPost, "sys/wrapping/unwrap", map[string]string{"token": k.wrapping}, nil)
			a := k.given(t, config)
			for _, result := range []lab.Result{a.Check(t), a.Join(t), a.Join(t)} {
				wantFailure(t, result, exitRefused, "already unwrapped", "interception", "audit log")
				a.wantNoSecret(t, result)
			}
		}
	})
	t.Run("expiry is not one", func(t *testing.T) {
		k := v.newTicket(t, "--policy", policy, "--ttl", "1s")
		lab.Eventually(t, func() error {
			if k.live(t) {
				return errors.New("the token is live")
			}
			return nil
		})
		result := k.given(t, "").Join(t)
		if wantFailure(t, result, exitRefused, "expired", "mint another"); strings.Contains(result.Stderr, "interception") {
			t.Errorf("a false alarm from %v", result)
		}
	})
}

func TestVaultBadConfigSpendsNothing(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	secretID := "auth/" + v.newAppRole(t, policy) + "/role/web/secret-id"
	data, bare := v.newTicket(t, "--kv", path), v.bare(t, http.MethodPost, secretID, nil)
	for word, a := range map[string]attempt{
		"vault.creation_path": bare.given(t, v.direct("")),
		"vault.role_id":       bare.given(t, v.direct("creation_path: "+secretID)),
		"--address":           bare.given(t, "joins: {default: {vault: {creation_path: auth/token/create}}}"),
		"vault.read":          data.given(t, v.direct("read: {app: "+path+"}")),
		"wrong namespace":     data.given(t, v.direct("namespace: team")),
	} {
		result := a.Join(t)
		wantFailure(t, result, exitUsage, word)
		a.wantUnspent(t, result)
	}
}

// Vault's free edition has no namespaces, and would serve a request for any from its root.
func TestVaultUnknownNamespace(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, _ := v.newSecret(t, map[string]any{"key": "value"})
	full := strings.Replace(path, "/", "/data/", 1)
	a := v.bare(t, http.MethodGet, full, nil).given(t, v.direct("namespace: team, creation_path: "+full))
	result := a.Join(t)
	wantFailure(t, result, exitRefused, "wrong namespace", "team")
	a.wantUnspent(t, result)
	a.GiveConfig(t, v.direct("creation_path: "+full))
	a.wantJoined(t, a.Join(t))

	mint := v.Tokenjoin("mint", "vault", "--kv", path)
	mint.Env = append(mint.Env, "VAULT_NAMESPACE=team")
	wantFailure(t, lab.Exec(t, mint), exitRefused, "wrong namespace")
}

func TestVaultReadCanBeCorrected(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	name, policy := lab.UniqueName("late"), v.NewPolicy(t, "secret/data/other")
	a := v.newTicket(t, "--policy", policy).given(t, "")
	file := filepath.Join(a.Dir, "key")
	config := func(field string) string {
		return "joins: {default: {vault: {read: {app: secret/" + name + "}}, files: [{path: " + file + ", template: '{{.secrets.app." + field + "}}'}]}}"
	}
	a.GiveConfig(t, config("typo"))
	wantFailure(t, a.Join(t), exitRefused, "permission denied", "secret/data/"+name, policy, "no new token")

	v.Call(t, http.MethodPut, "sys/policies/acl/"+policy, map[string]string{"policy": `path "secret/data/*" {capabilities = ["read"]}`}, nil)
	wantFailure(t, a.Join(t), exitRefused, "no secret at")

	v.Put(t, name, map[string]any{"key": "s3cr3t"})
	wantFailure(t, a.Join(t), exitLocal, `no field "typo"`, "no new token")

	// A field that is added to the secret afterwards is found too.
	v.Put(t, name, map[string]any{"key": "s3cr3t", "added": "later"})
	a.GiveConfig(t, config("added"))
	a.wantJoined(t, a.Join(t))
	if got := lab.ReadFile(t, file); got != "later" {
		t.Errorf("rendered %q", got)
	}
}

func TestVaultSecretIDHasItsOwnWindow(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	mount, proxy := v.newAppRole(t, "web"), lab.NewProxy(t, lab.FreeAddress(), v.Address())
	a := v.newTicket(t, "--approle", "web", "--mount", mount, "--address", proxy.Address).given(t, "")
	proxy.DropWhen(func(now lab.Moment) bool {
		return now == lab.BeforeReply && v.CallAs(t, v.Root, "LIST", "auth/"+mount+"/role/web/secret-id", nil).Status == http.StatusNotFound
	})
	a.Join(t, "--timeout=3s").Expect(t, exitUnreached)
	proxy.DropWhen(nil)
	wantFailure(t, a.Join(t), exitRefused, "secret id", "reply was lost")

	a.ticket = v.newTicket(t, "--approle", "web", "--mount", mount)
	a.present = byFile(t, a.Machine, a.text())
	a.wantJoined(t, a.Join(t))
}

func TestVaultMintRefusals(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	deleted, _ := v.newSecret(t, map[string]any{"key": "value"})
	v.Call(t, http.MethodDelete, strings.Replace(deleted, "/", "/data/", 1), nil, nil)
	open := lab.UniqueName("role")
	v.Call(t, http.MethodPost, "auth/token/roles/"+open, map[string]any{"orphan": true}, nil)
	var weak struct{ Auth map[string]any }
	v.Call(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}, &weak)

	for _, c := range []struct {
		flags, env, word string
		exit             int
	}{
		{"", "", "one thing", exitUsage},
		{"--policy a --kv b", "", "one thing", exitUsage},
		{"--policy a --field b", "", "--field", exitUsage},
		{"--policy Root", "", "own rights", exitUsage},
		{"--token-role " + open, "", "own rights", exitUsage},
		{"--kv " + path + " --field typo", "", "its fields are: key", exitUsage},
		{"--kv secret/absent", "", "no secret at", exitRefused},
		{"--kv " + deleted, "", "no secret at", exitRefused},
		{"--approle absent --mount " + v.newAppRole(t, policy), "", "absent", exitRefused},
		{"--policy " + policy, "VAULT_TOKEN=" + weak.Auth["client_token"].(string), "permission denied", exitRefused},
		{"--policy " + policy, "VAULT_CACERT=", "VAULT_CACERT", exitUnproven},
	} {
		t.Run(c.word, func(t *testing.T) {
			cmd := v.Tokenjoin(append([]string{"mint", "vault"}, strings.Fields(c.flags)...)...)
			cmd.Env = append(cmd.Env, strings.Fields(c.env)...)
			result := lab.Exec(t, cmd)
			if wantFailure(t, result, c.exit, c.word); result.Stdout != "" {
				t.Errorf("want nothing on stdout from %v", result)
			}
		})
	}
}

func TestVaultVariablesOnTheGuestAreIgnored(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	identity := lab.NewKeyPair(t, time.Now().Add(-time.Hour))
	var requests atomic.Int32
	other := lab.NewProxy(t, lab.FreeAddress(), lab.ServeTLS(t, identity, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) })))
	env := []string{
		"VAULT_SKIP_VERIFY=true", "VAULT_NAMESPACE=other", "VAULT_TOKEN=" + v.Root, "VAULT_WRAP_TTL=5m", "VAULT_TLS_SERVER_NAME=lab",
		"VAULT_CACERT=" + lab.WriteFile(t, filepath.Join(lab.Dir(t), "ca.pem"), identity.Certificate),
	}
	for _, name := range []string{"VAULT_ADDR", "VAULT_AGENT_ADDR", "VAULT_PROXY_ADDR", "VAULT_HTTP_PROXY"} {
		env = append(env, name+"=https://"+other.Address)
	}
	a := v.newTicket(t, "--policy", policy).given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	a.Env = env
	a.wantJoined(t, a.Join(t))
	if other.Connections() != 0 {
		t.Error("a variable chose the server")
	}

	a = v.newTicket(t, "--policy", policy, "--address", other.Address).given(t, "")
	a.Env = env
	if wantFailure(t, a.Join(t, briefly), exitUnproven); requests.Load() != 0 {
		t.Error("a variable proved the server")
	}
}

func TestVaultSealed(t *testing.T) {
	t.Parallel()
	v := vaultCluster{lab.StartVault(t, lab.VaultOptions{})}
	a := v.newTicket(t, "--policy", "web").given(t, "")
	v.Seal(t)
	wantFailure(t, a.Join(t, briefly), exitUnreached, "sealed", "vault operator unseal")
	wantFailure(t, lab.Exec(t, v.Tokenjoin("mint", "vault", "--policy", "web", briefly)), exitUnreached, "sealed", "vault operator unseal")

	run := lab.Start(t, a.JoinCommand())
	awaitProgress(t, run)
	v.Unseal(t)
	a.wantJoined(t, run.Wait(t))
}

func TestVaultStandby(t *testing.T) {
	t.Parallel()
	v := vaultCluster{lab.StartVault(t, lab.VaultOptions{Servers: 2})}
	standby := v.Servers[1].Address
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	forwarded := v.newTicket(t, "--policy", policy, "--address", standby).given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	forwarded.wantJoined(t, forwarded.Join(t))

	alone := v.newTicket(t, "--policy", policy, "--address", standby).given(t, "")
	v.Servers[0].Stop()
	wantFailure(t, alone.Join(t, "--timeout=3s"), exitUnreached, "standby", "active server")
	if entries, _ := os.ReadDir(alone.Out); len(entries) != 0 || !alone.present() || onlyJoin(t, alone.Status(t, "--json", alone.Flags[0], alone.Flags[1])).State != "offered" {
		t.Error("want the token unsent and in place")
	}
}
