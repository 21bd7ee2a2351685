//go:build lab

package operator_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultHintsCure(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	for _, setting := range []string{"secret_id_bound_cidrs", "token_bound_cidrs"} {
		t.Run(setting, func(t *testing.T) {
			mount := v.EnableAuth(t, "approle")
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{setting: "203.0.113.0/24"}, nil)
			a := v.NewTicket(t, "--approle", "web", "--mount", mount).Given(t, "")
			result := a.Join(t)
			if e2e.WantFailure(t, result, e2e.ExitRefused, setting); strings.Contains(result.Stderr, "mint another") {
				t.Errorf("a new ticket would not help: %v", result)
			}
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{setting: "0.0.0.0/0"}, nil)
			a.WantJoined(t, a.Join(t))
		})
	}
	t.Run("a revoked token of a machine that can log in", func(t *testing.T) {
		m, _ := v.JoinedByAppRole(t, map[string]any{"token_policies": "web"}, "")
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": e2e.HeldToken(t, m)}, nil)
		e2e.WantFailure(t, m.Status(t, "--verify"), e2e.ExitRefused, "renew --force")
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		m.Status(t, "--verify").Expect(t, 0)
	})
	t.Run("a good token that may not look itself up", func(t *testing.T) {
		m, _ := v.JoinedByAppRole(t, map[string]any{"token_policies": "web", "token_no_default_policy": true}, "")
		m.Status(t, "--verify").Expect(t, 0)
	})
}

func TestVaultMintKeepsTheOperatorsIdentity(t *testing.T) {
	t.Parallel()
	v, name := e2e.SharedVault(t), lab.UniqueName("operator")
	path, admin := v.NewSecret(t, map[string]any{"key": "value"})
	rules := `path "auth/token/*" {capabilities = ["read", "update"]}`
	v.Call(t, http.MethodPut, "sys/policies/acl/"+name, map[string]string{"policy": rules}, nil)
	mount := v.EnableAuth(t, "userpass")
	v.Call(t, http.MethodPost, "auth/"+mount+"/users/ann", map[string]any{"password": name, "token_policies": name},
		nil)
	token := v.NewToken(t, "auth/"+mount+"/login/ann", map[string]any{"password": name})
	var self struct {
		Data struct {
			Entity string `json:"entity_id"`
		}
	}
	v.Call(t, http.MethodPost, "auth/token/lookup", map[string]string{"token": token}, &self)
	v.Call(t, http.MethodPost, "identity/entity/id/"+self.Data.Entity, map[string]any{"policies": admin}, nil)
	mint := func(flags ...string) lab.Result {
		cmd := v.Tokenjoin(append([]string{"mint", "vault"}, flags...)...)
		cmd.Env = append(cmd.Env, "VAULT_TOKEN="+token)
		return lab.Exec(t, cmd)
	}
	reads := func(token string) bool {
		return v.CallAs(t, token, http.MethodGet, strings.Replace(path, "/", "/data/", 1), nil).Status == http.StatusOK
	}

	v.Call(t, http.MethodPost, "auth/token/roles/"+name, map[string]any{"allowed_policies": "web"}, nil)
	child := v.CallAs(t, token, http.MethodPost, "auth/token/create/"+name, nil).Body
	if !strings.Contains(child, self.Data.Entity) {
		t.Fatal("a child token no longer belongs to its parent's entity")
	}
	e2e.WantFailure(t, mint("--token-role", name), e2e.ExitUsage, vault.ErrOwnRights.Error(), admin)
	e2e.WantFailure(t, mint("--token-role", name, "--policy", "web"), e2e.ExitUsage, vault.ErrOwnRights.Error())
	e2e.WantFailure(t, mint("--token-role", "/", "--policy", "web"), e2e.ExitUsage, "--token-role")
	e2e.WantFailure(t, mint("--token-role", "", "--policy", "web"), e2e.ExitUsage, "--token-role")
	e2e.WantFailure(t, mint("--mount", "", "--approle", "web"), e2e.ExitUsage, "--mount")
	e2e.WantFailure(t, mint("--policy", ""), e2e.ExitUsage, "--policy")
	e2e.WantFailure(t, mint("--policy", "web", "--token-ttl=-1h"), e2e.ExitUsage, "--token-ttl")

	v.Call(t, http.MethodPost, "auth/token/roles/"+name, map[string]any{"orphan": true}, nil)
	m, _ := e2e.MachineHolding(t, mint("--token-role", name).Expect(t, 0).Stdout)
	if m.Join(t).Expect(t, 0); !reads(token) || reads(e2e.HeldToken(t, m)) {
		t.Error("want the operator alone to read the operator's secret")
	}
}

func TestSettingsWithNoEffectAreNamed(t *testing.T) {
	t.Parallel()
	s := e2e.SharedTicketServers
	for _, c := range []struct {
		mode        e2e.TicketMode
		flag, value string
		section     string
		key         string
	}{
		{s.VaultToken(t), "--mount", "other", "vault: {role_id: x}", "vault.role_id"},
		{s.NomadToken(t), "--node-pool", "batch", "nomad: {node: web}", "nomad.node"},
		{s.ConsulIntro(t), "--gossip-key-file", "/absent", "consul: {ca_file: /absent}", "consul.ca_file"},
	} {
		args := append([]string{"mint", c.mode.Kind, c.flag, c.value}, c.mode.Flags...)
		minted := lab.Exec(t, c.mode.Command(args...)).Expect(t, 0)
		m, _ := e2e.MachineHolding(t, minted.Stdout)
		m.GiveConfig(t, "joins: {default: {"+c.section+"}}")
		checked := m.Check(t).Expect(t, 0)
		if !strings.Contains(minted.Stderr, c.flag) || !strings.Contains(checked.Stderr, c.key) {
			t.Errorf("want %s named in %q, and %s by %v", c.flag, minted.Stderr, c.key, checked)
		}
	}
}

func TestLeaveKeepsFilesThatTheJoinNeverWrites(t *testing.T) {
	t.Parallel()
	s := e2e.SharedTicketServers
	for _, c := range []struct {
		mode e2e.TicketMode
		name string
	}{
		{s.VaultToken(t), "tokenjoin.json"}, {s.VaultData(t), "tokenjoin.token"},
		{s.NomadToken(t), "tokenjoin.json"}, {s.ConsulTicket(t), "tokenjoin.data"},
	} {
		m, _ := e2e.MachineHolding(t, c.mode.RunMint(t))
		if c.mode.Kind == "consul" {
			m.GiveConfig(t, "joins: {default: {consul: {data_dir: "+lab.Dir(t)+"}}}")
		}
		m.Join(t).Expect(t, 0)
		mine := lab.WriteFile(t, filepath.Join(m.Out, c.name), "{}")
		if left := e2e.Tend(t, m, "leave", "default"); !e2e.Exists(mine) ||
			e2e.Exists(filepath.Join(m.Out, "tokenjoin.env")) {
			t.Errorf("want only %s kept by %v", c.name, left)
		}
	}
}
