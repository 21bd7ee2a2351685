package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func heldToken(t *testing.T, m *lab.Machine) string {
	t.Helper()
	return strings.TrimSpace(lab.ReadFile(t, filepath.Join(m.Out, "tokenjoin.token")))
}

func (v vaultCluster) accepts(t *testing.T, token string) bool {
	return v.CallAs(t, token, http.MethodGet, "auth/token/lookup-self", nil).Status == http.StatusOK
}

// renewLater runs renew as if some time had passed, which it has not for the server.
func renewLater(t *testing.T, m *lab.Machine, by time.Duration) lab.Result {
	t.Helper()
	return lab.Trace{Skew: by}.Run(t, tending(m, "renew")).Result
}

// joinedByAppRole has a role with the given settings.
func (v vaultCluster) joinedByAppRole(t *testing.T, role map[string]any, config string) (m *lab.Machine, mount string) {
	mount = v.enableAuth(t, "approle")
	v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", role, nil)
	m = v.newTicket(t, "--approle", "web", "--mount", mount).given(t, config).Machine
	m.Join(t).Expect(t, 0)
	return m, mount
}

func TestRenewExtendsAVaultToken(t *testing.T) {
	t.Parallel()
	v, dir := sharedVault(t), lab.Dir(t)
	path, policy := v.newSecret(t, map[string]any{"key": "first"})
	m := v.newTicket(t, "--policy", policy, "--token-ttl", "1h").given(t, fmt.Sprintf(
		`joins: {default: {vault: {read: {app: %s}}, files: [{path: %s/key, template: "{{.secrets.app.key}}"}], run: [[sh, -c, "echo >>%[2]s/hooks"]]}}`, path, dir)).Machine
	m.Join(t).Expect(t, 0)
	token := heldToken(t, m)
	want := func(key, hooks string) {
		t.Helper()
		var self struct {
			Data struct {
				LastRenewal string `json:"last_renewal"`
			}
		}
		v.Call(t, http.MethodPost, "auth/token/lookup", map[string]string{"token": token}, &self)
		if self.Data.LastRenewal == "" || heldToken(t, m) != token || lab.ReadFile(t, dir+"/key") != key || lab.ReadFile(t, dir+"/hooks") != hooks {
			t.Fatalf("want the same token renewed, %q rendered and %d activations", key, len(hooks))
		}
		wantCLIReads(t, m, path, "key", key)
	}
	wantIdle(t, m, "not-due")
	wantRenewal(t, renewLater(t, m, 25*time.Minute), "not-due")
	wantRenewal(t, renewLater(t, m, 35*time.Minute), "renewed")
	want("first", "\n")
	wantRenewal(t, renewLater(t, m, 40*time.Minute), "not-due")

	// The clock is now set back, after which the token's age is unknown.
	v.Put(t, filepath.Base(path), map[string]any{"key": "second"})
	wantRenewal(t, tend(t, m, "renew"), "renewed")
	want("second", "\n\n")
	wantIdle(t, m, "not-due")

	v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": token}, nil)
	wantFailure(t, tend(t, m, "renew", "--force"), exitRefused, "revoked")
}

func TestRenewSaysWhenAVaultTokenMustEnd(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	for _, c := range []struct {
		setting string
		value   any
		cause   string
	}{
		{"renewable", false, "not renewable"},
		{"type", "batch", "not renewable"},
		{"num_uses", 2, "not renewable"},
		{"explicit_max_ttl", "50m", "max TTL"},
		{"no_default_policy", true, "auth/token/renew-self"},
	} {
		t.Run(c.setting, func(t *testing.T) {
			request := map[string]any{"policies": []string{"web"}, "ttl": "1h", c.setting: c.value}
			m := v.bare(t, http.MethodPost, "auth/token/create", request).given(t, v.direct("creation_path: auth/token/create")).Machine
			m.Join(t).Expect(t, 0)
			wantIdle(t, m, "not-due")
			if c.cause == "max TTL" {
				time.Sleep(time.Second) // within its first second, the token can have all of its TTL again
			}
			for range 2 {
				wantFailure(t, renewLater(t, m, 35*time.Minute), exitRefused, c.cause)
			}
			v.Call(t, http.MethodPost, "auth/token/lookup", map[string]string{"token": heldToken(t, m)}, nil)
		})
	}
	t.Run("a secret id that worked once", func(t *testing.T) {
		m, _ := v.joinedByAppRole(t, map[string]any{"token_type": "batch", "secret_id_num_uses": 1}, "")
		wantFailure(t, tend(t, m, "renew", "--force"), exitRefused, "not renewable")
	})
	t.Run("data", func(t *testing.T) {
		path, _ := v.newSecret(t, map[string]any{"key": "value"})
		m := v.newTicket(t, "--kv", path).given(t, "").Machine
		m.Join(t).Expect(t, 0)
		wantIdle(t, m, "nothing-to-renew", "--force")
	})
}

func TestRenewLogsInToVaultAgain(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	// Each token is at its max TTL from the start, so it cannot be extended.
	capped := map[string]any{"token_policies": policy, "token_ttl": "2h", "token_explicit_max_ttl": "1h", "role_type": "jwt"}
	byAppRole, _ := v.joinedByAppRole(t, capped, "joins: {default: {vault: {read: {app: "+path+"}}}}")

	byJWT, jwt := v.withJWT(t, policy, "", "")
	role := lab.NewAWSRole()
	byAWS, mount := lab.NewMachine(t), v.NewAWSLogin(t, role, "us-east-1", "", policy)
	byAWS.GiveConfig(t, v.direct("aws: {role: web, mount: "+mount+", metadata: 'http://"+lab.StartMetadata(t, role.EC2(), lab.FreeAddress()).Address+"'}"))

	for name, m := range map[string]*lab.Machine{"approle": byAppRole, "jwt": byJWT, "aws": byAWS} {
		t.Run(name, func(t *testing.T) {
			m.Join(t).Expect(t, 0)
			old := heldToken(t, m)
			if m != byAppRole { // a token that is gone is replaced as well
				v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": old}, nil)
			}
			wantRenewal(t, tend(t, m, "renew", "--force"), "renewed")
			if heldToken(t, m) == old || v.accepts(t, old) {
				t.Error("want a new token, and the old one revoked")
			}
			wantCLIReads(t, m, path, "key", "value")
			wantIdle(t, m, "not-due")
		})
	}
	t.Run("with the JWT gone", func(t *testing.T) {
		lab.Must(t, os.Remove(jwt))
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": heldToken(t, byJWT)}, nil)
		wantFailure(t, tend(t, byJWT, "renew", "--force"), exitNoToken, jwt)
	})
	t.Run("killed at each step", func(t *testing.T) {
		m, replaced := byAppRole, 0
		for step := 1; ; step++ {
			old := heldToken(t, m)
			run := lab.Trace{KillAfter: step}.Run(t, tending(m, "renew", "--force"))
			if !run.Killed {
				break
			}
			working := v.accepts(t, heldToken(t, m))
			tend(t, m, "renew").Expect(t, 0)
			now := heldToken(t, m)
			if now != old {
				replaced++
			}
			if !working || !v.accepts(t, now) || now != old && v.accepts(t, old) {
				t.Fatalf("killed after %v: want a working token throughout, and only one at the end", run.Steps[step-1])
			}
		}
		if replaced == 0 {
			t.Error("no kill came after the login")
		}
	})
}

// loggedInFor returns a machine whose platform keeps a JWT in a file, and whose tokens last for ttl.
func (c consulCluster) loggedInFor(t *testing.T, ttl string) consulLogin {
	name, path := c.NewAuthMethod(t, c.signer), filepath.Join(lab.Dir(t), "jwt")
	var method map[string]any
	c.Call(t, http.MethodGet, "/v1/acl/auth-method/"+name, nil, &method)
	method["MaxTokenTTL"] = ttl
	c.Call(t, http.MethodPut, "/v1/acl/auth-method/"+name, method, nil)
	m := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+name+", jwt_file: "+path)
	lab.WriteFile(t, path, m.jwt)
	c.wantLoggedIn(t, m, m.Join(t))
	return m
}

func TestRenewLogsInToConsulAgain(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	m := c.loggedInFor(t, "1h")
	old := heldToken(t, m.Machine)
	wantIdle(t, m.Machine, "not-due")
	result := renewLater(t, m.Machine, 35*time.Minute)
	wantRenewal(t, result, "renewed")
	c.wantLoggedIn(t, m, result)
	if tokens := c.AgentTokens(t, m.node); heldToken(t, m.Machine) == old || len(tokens) != 1 {
		t.Errorf("want one token, and a new one; there are %d", len(tokens))
	}
	wantConsulAccepts(t, m.Out)
}
