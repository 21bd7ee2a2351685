//go:build lab

package life_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func setVaultPolicy(t *testing.T, v e2e.VaultCluster, name, capability string, paths ...string) {
	t.Helper()
	var rules strings.Builder
	for _, path := range paths {
		fmt.Fprintf(&rules, "path %q { capabilities = [%q] }\n", path, capability)
	}
	v.Call(t, http.MethodPut, "sys/policies/acl/"+name, map[string]string{"policy": rules.String()}, nil)
}

// vaultTokensWith returns the accessors of the live tokens that have a policy.
func vaultTokensWith(t *testing.T, v e2e.VaultCluster, policy string) (accessors []string) {
	t.Helper()
	for _, accessor := range v.List(t, "auth/token/accessors") {
		body := map[string]string{"accessor": accessor}
		token := v.CallAs(t, v.Root, http.MethodPost, "auth/token/lookup-accessor", body)
		if strings.Contains(token.Body, `"`+policy+`"`) {
			accessors = append(accessors, accessor)
		}
	}
	return accessors
}

func wantNotOnMachine(t *testing.T, m *lab.Machine, secrets ...string) {
	t.Helper()
	for path, file := range e2e.Tree(t, m.Dir) {
		for _, secret := range secrets {
			if strings.Contains(file.Content, secret) {
				t.Errorf("%s holds a token that is no longer the machine's", path)
			}
		}
	}
}

func TestVaultUselessSecondToken(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, good := v.NewSecret(t, map[string]any{"key": "value"})
	// offer gives a joined machine a second token that Vault accepts, and that cannot read the secret.
	offer := func(t *testing.T, dead bool) (m *lab.Machine, first, policy string) {
		config := "joins: {default: {vault: {read: {app: " + path + "}}}}"
		m = v.NewTicket(t, "--policy", good, "--token-ttl", "1h").Given(t, config).Machine
		m.Join(t).Expect(t, 0)
		first, policy = e2e.HeldToken(t, m), v.NewPolicy(t, "secret/data/other")
		m.GiveToken(t, v.NewTicket(t, "--policy", policy).Text())
		if dead {
			body := map[string]string{"accessor": vaultTokensWith(t, v, policy)[0]}
			v.Call(t, http.MethodPost, "auth/token/revoke-accessor", body, nil)
		}
		m.Join(t).Expect(t, e2e.ExitRefused)
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		self := v.CallAs(t, first, http.MethodGet, "auth/token/lookup-self", nil)
		if e2e.HeldToken(t, m) != first || !strings.Contains(self.Body, "last_renewal") {
			t.Fatal("want the first token installed and renewed")
		}
		return m, first, policy
	}
	t.Run("takes over once its policy is corrected", func(t *testing.T) {
		m, first, policy := offer(t, false)
		setVaultPolicy(t, v, policy, "read", "secret/data/"+filepath.Base(path))
		m.Join(t).Expect(t, 0)
		if e2e.WantCLIReads(t, m, path, "key", "value"); v.Accepts(t, first) {
			t.Error("the first token is still valid")
		}
		wantNotOnMachine(t, m, first)
	})
	t.Run("is revoked by leave", func(t *testing.T) {
		m, first, policy := offer(t, false)
		e2e.WantLeft(t, m, e2e.Tend(t, m, "leave"), 0, "hvs.")
		if v.Accepts(t, first) || len(vaultTokensWith(t, v, policy)) > 0 {
			t.Error("a token is still valid")
		}
	})
	t.Run("is given up if it is dead", func(t *testing.T) {
		m, _, _ := offer(t, true)
		m.Join(t).Expect(t, 0)
		e2e.WantCLIReads(t, m, path, "key", "value")
	})
	t.Run("logs in again once its role allows more uses", func(t *testing.T) {
		m, _ := v.JoinedByAppRole(t, map[string]any{"token_policies": good}, "")
		first, mount := e2e.HeldToken(t, m), v.EnableAuth(t, "approle")
		role := "auth/" + mount + "/role/web"
		v.Call(t, http.MethodPost, role, map[string]any{"token_policies": good, "token_num_uses": 1}, nil)
		m.GiveToken(t, v.Wrap(t, http.MethodPost, role+"/secret-id", nil))
		v.Call(t, http.MethodPost, role+"/role-id", map[string]string{"role_id": "web"}, nil)
		m.GiveConfig(t, v.Direct("role_id: web, creation_path: "+role+"/secret-id, read: {app: "+path+"}"))
		if e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, vault.ErrUses.Error()); e2e.HeldToken(t, m) != first {
			t.Fatal("the first token was displaced")
		}
		v.Call(t, http.MethodPost, role, map[string]any{"token_num_uses": 0}, nil)
		if m.Join(t).Expect(t, 0); v.Accepts(t, first) || !v.Accepts(t, e2e.HeldToken(t, m)) {
			t.Error("want the second token installed, and the first revoked")
		}
	})
}

func TestVaultSecondTokenRevokesTheFirst(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	for _, mayDestroy := range []bool{true, false} {
		policy := lab.UniqueName("policy")
		m, mount := v.JoinedByAppRole(t, map[string]any{"token_policies": policy, "token_ttl": "1h"}, "")
		role := "auth/" + mount + "/role/web"
		if mayDestroy {
			setVaultPolicy(t, v, policy, "update", role+"/secret-id-accessor/destroy")
		}
		hasSecretID := func() bool {
			return v.CallAs(t, v.Root, "LIST", role+"/secret-id", nil).Status == http.StatusOK
		}
		first := e2e.HeldToken(t, m)
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		if e2e.HeldToken(t, m) != first || !v.Accepts(t, first) || !hasSecretID() {
			t.Fatal("more time for the token has cost the machine something")
		}

		v.Call(t, http.MethodPost, role, map[string]any{"token_ttl": "2h", "token_explicit_max_ttl": "1h"}, nil)
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": first}, nil)
		for range 2 { // the second login replaces a token that is alive, and could destroy the secret id
			old := e2e.HeldToken(t, m)
			renewed := e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
			if v.Accepts(t, old) || !hasSecretID() || len(renewed.Chores) > 0 {
				t.Fatalf("want the old token revoked and the secret id kept: %+v", renewed)
			}
		}

		old := e2e.HeldToken(t, m)
		m.GiveToken(t, v.NewTicket(t, "--policy", "web").Text())
		steps := e2e.OnlyTended(t, m.Join(t, "--json").Expect(t, 0)).Chores
		if mayDestroy != (len(steps) == 0) {
			t.Errorf("may destroy: %v; left for the operator: %v", mayDestroy, steps)
		}
		for _, step := range steps {
			e2e.DoChore(t, lab.VaultCommand(t, v.Env()), step.Command)
		}
		if v.Accepts(t, old) || hasSecretID() || !v.Accepts(t, e2e.HeldToken(t, m)) {
			t.Error("want the first token and its secret id gone, and the second working")
		}
	}
}

func TestVaultLeavesNoOldTokenOnDisk(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	changes := map[string]func(*testing.T, *lab.Machine){
		"out has moved": func(t *testing.T, m *lab.Machine) {
			old := m.Out
			m.Out = filepath.Join(m.Dir, "moved")
			if m.Join(t).Expect(t, 0); len(e2e.Tree(t, old)) > 1 || !v.Accepts(t, e2e.HeldToken(t, m)) {
				t.Error("want the old folder empty, and the token working in the new one")
			}
		},
		"data has replaced the token": func(t *testing.T, m *lab.Machine) {
			m.GiveToken(t, v.NewTicket(t, "--kv", path).Text())
			m.Join(t).Expect(t, 0)
			e2e.WantOnlyFiles(t, m, "default.json", "tokenjoin-ca.pem", "tokenjoin.data", "tokenjoin.env")
		},
		"an LXD token has the join's name": func(t *testing.T, m *lab.Machine) {
			m.GiveToken(t, e2e.SharedServer(t, lab.LXD).Mint(t).Text())
			if m.Join(t).Expect(t, 0); !v.Accepts(t, e2e.HeldToken(t, m)) {
				t.Error("the Vault token no longer works")
			}
		},
	}
	for name, change := range changes {
		for _, ending := range []string{"leave", "reset"} {
			t.Run(name+", then "+ending, func(t *testing.T) {
				m := v.NewTicket(t, "--policy", policy).Given(t, "").Machine
				m.Join(t).Expect(t, 0)
				token := e2e.HeldToken(t, m)
				if change(t, m); ending == "reset" {
					lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
				} else if e2e.Tend(t, m, "leave").Expect(t, 0); v.Accepts(t, token) {
					t.Error("the token is still valid")
				}
				wantNotOnMachine(t, m, token)
			})
		}
	}
}

func TestVaultFilesAreNotGivenToANomadToken(t *testing.T) {
	t.Parallel()
	v, nomad := e2e.SharedVault(t), e2e.SharedNomadCluster(t)
	m := v.NewTicket(t, "--policy", "web").Given(t, "").Machine
	m.Join(t).Expect(t, 0)
	token := e2e.HeldToken(t, m)
	policy := nomad.NewPolicy(t, `namespace "default" { policy = "read" }`)
	m.GiveToken(t, nomad.Mint(t, "--policy", policy))
	e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, "`tokenjoin leave default`")
	if e2e.HeldToken(t, m) != token || !v.Accepts(t, token) {
		t.Fatal("the Vault token was displaced")
	}
	e2e.Tend(t, m, "leave", "default").Expect(t, 0)
	if joined := e2e.OnlyJoin(t, m.Join(t, "--json").Expect(t, 0)); joined.Kind != "nomad" || v.Accepts(t, token) {
		t.Errorf("want Vault left and Nomad joined: %+v", joined)
	}
	wantNotOnMachine(t, m, token)
}
