package e2e_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/target/vault"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultHintsCure(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	for _, setting := range []string{"secret_id_bound_cidrs", "token_bound_cidrs"} {
		t.Run(setting, func(t *testing.T) {
			mount := v.enableAuth(t, "approle")
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{setting: "203.0.113.0/24"}, nil)
			a := v.newTicket(t, "--approle", "web", "--mount", mount).given(t, "")
			result := a.Join(t)
			if wantFailure(t, result, exitRefused, setting); strings.Contains(result.Stderr, "mint another") {
				t.Errorf("a new ticket would not help: %v", result)
			}
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{setting: "0.0.0.0/0"}, nil)
			a.wantJoined(t, a.Join(t))
		})
	}
	t.Run("a revoked token of a machine that can log in", func(t *testing.T) {
		m, _ := v.joinedByAppRole(t, map[string]any{"token_policies": "web"}, "")
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": heldToken(t, m)}, nil)
		wantFailure(t, m.Status(t, "--verify"), exitRefused, "renew --force")
		wantRenewal(t, tend(t, m, "renew", "--force"), "renewed")
		m.Status(t, "--verify").Expect(t, 0)
	})
	t.Run("a good token that may not look itself up", func(t *testing.T) {
		m, _ := v.joinedByAppRole(t, map[string]any{"token_policies": "web", "token_no_default_policy": true}, "")
		m.Status(t, "--verify").Expect(t, 0)
	})
}

func TestVaultMintKeepsTheOperatorsIdentity(t *testing.T) {
	t.Parallel()
	v, name := sharedVault(t), lab.UniqueName("operator")
	path, admin := v.newSecret(t, map[string]any{"key": "value"})
	rules := `path "auth/token/*" {capabilities = ["read", "update"]}`
	v.Call(t, http.MethodPut, "sys/policies/acl/"+name, map[string]string{"policy": rules}, nil)
	mount := v.enableAuth(t, "userpass")
	v.Call(t, http.MethodPost, "auth/"+mount+"/users/ann", map[string]any{"password": name, "token_policies": name}, nil)
	token := v.newToken(t, "auth/"+mount+"/login/ann", map[string]any{"password": name})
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
	wantFailure(t, mint("--token-role", name), exitUsage, vault.ErrOwnRights.Error(), admin)
	wantFailure(t, mint("--token-role", name, "--policy", "web"), exitUsage, vault.ErrOwnRights.Error())
	wantFailure(t, mint("--token-role", "/", "--policy", "web"), exitUsage, "--token-role")
	wantFailure(t, mint("--token-role", "", "--policy", "web"), exitUsage, "--token-role")
	wantFailure(t, mint("--mount", "", "--approle", "web"), exitUsage, "--mount")
	wantFailure(t, mint("--policy", ""), exitUsage, "--policy")
	wantFailure(t, mint("--policy", "web", "--token-ttl=-1h"), exitUsage, "--token-ttl")

	v.Call(t, http.MethodPost, "auth/token/roles/"+name, map[string]any{"orphan": true}, nil)
	m, _ := machineHolding(t, mint("--token-role", name).Expect(t, 0).Stdout)
	if m.Join(t).Expect(t, 0); !reads(token) || reads(heldToken(t, m)) {
		t.Error("want the operator alone to read the operator's secret")
	}
}

func TestSettingsWithNoEffectAreNamed(t *testing.T) {
	t.Parallel()
	s := sharedTicketServers
	for _, c := range []struct {
		mode        ticketMode
		flag, value string
		section     string
		key         string
	}{
		{s.vaultToken(t), "--mount", "other", "vault: {role_id: x}", "vault.role_id"},
		{s.nomadToken(t), "--node-pool", "batch", "nomad: {node: web}", "nomad.node"},
		{s.consulIntro(t), "--gossip-key-file", "/absent", "consul: {ca_file: /absent}", "consul.ca_file"},
	} {
		args := append([]string{"mint", c.mode.kind, c.flag, c.value}, c.mode.flags...)
		minted := lab.Exec(t, c.mode.command(args...)).Expect(t, 0)
		m, _ := machineHolding(t, minted.Stdout)
		m.GiveConfig(t, "joins: {default: {"+c.section+"}}")
		checked := m.Check(t).Expect(t, 0)
		if !strings.Contains(minted.Stderr, c.flag) || !strings.Contains(checked.Stderr, c.key) {
			t.Errorf("want %s named in %q, and %s by %v", c.flag, minted.Stderr, c.key, checked)
		}
	}
}

func TestLeaveKeepsFilesThatTheJoinNeverWrites(t *testing.T) {
	t.Parallel()
	s := sharedTicketServers
	for _, c := range []struct {
		mode ticketMode
		name string
	}{
		{s.vaultToken(t), "tokenjoin.json"}, {s.vaultData(t), "tokenjoin.token"},
		{s.nomadToken(t), "tokenjoin.json"}, {s.consulTicket(t), "tokenjoin.data"},
	} {
		m, _ := machineHolding(t, c.mode.mint(t))
		if c.mode.kind == "consul" {
			m.GiveConfig(t, "joins: {default: {consul: {data_dir: "+lab.Dir(t)+"}}}")
		}
		m.Join(t).Expect(t, 0)
		mine := lab.WriteFile(t, filepath.Join(m.Out, c.name), "{}")
		if left := tend(t, m, "leave", "default"); !exists(mine) || exists(filepath.Join(m.Out, "tokenjoin.env")) {
			t.Errorf("want only %s kept by %v", c.name, left)
		}
	}
}
