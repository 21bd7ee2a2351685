//go:build lab

package life_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// renewLater runs renew as if some time had passed, which it has not for the server.
func renewLater(t *testing.T, m *lab.Machine, by time.Duration) lab.Result {
	t.Helper()
	return lab.Trace{Skew: by}.Run(t, e2e.Tending(m, "renew")).Result
}

func TestRenewExtendsAVaultToken(t *testing.T) {
	t.Parallel()
	v, dir := e2e.SharedVault(t), lab.Dir(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "first"})
	m := v.NewTicket(t, "--policy", policy, "--token-ttl", "1h").Given(t, fmt.Sprintf(
		`joins: {default: {vault: {read: {app: %s}}, files: [{path: %s/key, template: "{{.secrets.app.key}}"}], run: [[sh, -c, "echo >>%[2]s/hooks"]]}}`, path, dir)).Machine
	m.Join(t).Expect(t, 0)
	token := e2e.HeldToken(t, m)
	want := func(key, hooks string) {
		t.Helper()
		var self struct {
			Data struct {
				LastRenewal string `json:"last_renewal"`
			}
		}
		v.Call(t, http.MethodPost, "auth/token/lookup", map[string]string{"token": token}, &self)
		if self.Data.LastRenewal == "" || e2e.HeldToken(t, m) != token || lab.ReadFile(t, dir+"/key") != key ||
			lab.ReadFile(t, dir+"/hooks") != hooks {
			t.Fatalf("want the same token renewed, %q rendered and %d activations", key, len(hooks))
		}
		e2e.WantCLIReads(t, m, path, "key", key)
	}
	wantIdle(t, m, "not-due")
	e2e.WantRenewal(t, renewLater(t, m, 25*time.Minute), "not-due")
	e2e.WantRenewal(t, renewLater(t, m, 35*time.Minute), "renewed")
	want("first", "\n")
	e2e.WantRenewal(t, renewLater(t, m, 40*time.Minute), "not-due")

	// The clock is now set back, after which the token's age is unknown.
	v.Put(t, filepath.Base(path), map[string]any{"key": "second"})
	e2e.WantRenewal(t, e2e.Tend(t, m, "renew"), "renewed")
	want("second", "\n\n")
	wantIdle(t, m, "not-due")

	v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": token}, nil)
	e2e.WantFailure(t, e2e.Tend(t, m, "renew", "--force"), e2e.ExitRefused, "revoked")
}

func TestRenewSaysWhenAVaultTokenMustEnd(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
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
			m := v.Bare(t, http.MethodPost, "auth/token/create", request).
				Given(t, v.Direct("creation_path: auth/token/create")).Machine
			m.Join(t).Expect(t, 0)
			wantIdle(t, m, "not-due")
			if c.cause == "max TTL" {
				time.Sleep(time.Second) // within its first second, the token can have all of its TTL again
			}
			for range 2 {
				e2e.WantFailure(t, renewLater(t, m, 35*time.Minute), e2e.ExitRefused, c.cause)
			}
			v.Call(t, http.MethodPost, "auth/token/lookup", map[string]string{"token": e2e.HeldToken(t, m)}, nil)
		})
	}
	t.Run("a secret id that worked once", func(t *testing.T) {
		m, _ := v.JoinedByAppRole(t, map[string]any{"token_type": "batch", "secret_id_num_uses": 1}, "")
		e2e.WantFailure(t, e2e.Tend(t, m, "renew", "--force"), e2e.ExitRefused, "not renewable")
	})
	t.Run("data", func(t *testing.T) {
		path, _ := v.NewSecret(t, map[string]any{"key": "value"})
		m := v.NewTicket(t, "--kv", path).Given(t, "").Machine
		m.Join(t).Expect(t, 0)
		wantIdle(t, m, "nothing-to-renew", "--force")
	})
}

func TestRenewLogsInToVaultAgain(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	// Each token is at its max TTL from the start, so it cannot be extended.
	capped := map[string]any{"token_policies": policy, "token_ttl": "2h", "token_explicit_max_ttl": "1h",
		"role_type": "jwt"}
	byAppRole, _ := v.JoinedByAppRole(t, capped, "joins: {default: {vault: {read: {app: "+path+"}}}}")

	byJWT, jwt := v.WithJWT(t, policy, "", "")
	role := lab.NewAWSRole()
	byAWS, mount := lab.NewMachine(t), v.NewAWSLogin(t, role, "us-east-1", "", policy)
	byAWS.GiveConfig(t, v.Direct("aws: {role: web, mount: "+mount+", metadata: 'http://"+lab.StartMetadata(t,
		role.EC2(), lab.FreeAddress()).Address+"'}"))

	for name, m := range map[string]*lab.Machine{"approle": byAppRole, "jwt": byJWT, "aws": byAWS} {
		t.Run(name, func(t *testing.T) {
			m.Join(t).Expect(t, 0)
			old := e2e.HeldToken(t, m)
			if m != byAppRole { // a token that is gone is replaced as well
				v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": old}, nil)
			}
			e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
			if e2e.HeldToken(t, m) == old || v.Accepts(t, old) {
				t.Error("want a new token, and the old one revoked")
			}
			e2e.WantCLIReads(t, m, path, "key", "value")
			wantIdle(t, m, "not-due")
		})
	}
	t.Run("with the JWT gone", func(t *testing.T) {
		lab.Must(t, os.Remove(jwt))
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": e2e.HeldToken(t, byJWT)}, nil)
		e2e.WantFailure(t, e2e.Tend(t, byJWT, "renew", "--force"), e2e.ExitNoToken, jwt)
	})
	t.Run("killed at each step", func(t *testing.T) {
		m, replaced := byAppRole, 0
		var killer lab.Killer
		for {
			old := e2e.HeldToken(t, m)
			run := killer.Run(t, e2e.Tending(m, "renew", "--force"))
			if !run.Killed {
				break
			}
			working := v.Accepts(t, e2e.HeldToken(t, m))
			e2e.Tend(t, m, "renew").Expect(t, 0)
			now := e2e.HeldToken(t, m)
			if now != old {
				replaced++
			}
			if !working || !v.Accepts(t, now) || now != old && v.Accepts(t, old) {
				t.Fatalf("killed after %v: want a working token throughout, and only one at the end",
					run.Steps[killer.Step-1])
			}
		}
		if replaced == 0 {
			t.Error("no kill came after the login")
		}
	})
}

func TestRenewLogsInToConsulAgain(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	m := c.LoggedInFor(t, "1h")
	old := e2e.HeldToken(t, m.Machine)
	wantIdle(t, m.Machine, "not-due")
	result := renewLater(t, m.Machine, 35*time.Minute)
	e2e.WantRenewal(t, result, "renewed")
	c.WantLoggedIn(t, m, result)
	if tokens := c.AgentTokens(t, m.Node); e2e.HeldToken(t, m.Machine) == old || len(tokens) != 1 {
		t.Errorf("want one token, and a new one; there are %d", len(tokens))
	}
	e2e.WantConsulAccepts(t, m.Out)
}
