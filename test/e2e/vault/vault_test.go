//go:build lab

package vault_test

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultContract(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	t.Run("token", e2e.Contract{Target: e2e.VaultTarget{VaultCluster: v, Flags: []string{"--policy", policy}},
		Deliver: e2e.ByFile}.Run)
	t.Run("kv killed at each step", e2e.Contract{Target: e2e.VaultTarget{VaultCluster: v,
		Flags: []string{"--kv", path}}, Deliver: e2e.ByFile}.KilledAtEachStep)

	// A secret id that works only once has a second window, at the login.
	mount := v.EnableAuth(t, "approle")
	v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{"token_policies": policy}, nil)
	approle := e2e.Contract{Target: e2e.VaultTarget{VaultCluster: v,
		Flags: []string{"--approle", "web", "--mount", mount}}, Deliver: e2e.ByFile}
	t.Run("approle killed at each step", approle.KilledAtEachStep)
	t.Run("approle cut at each point", approle.CutAtEachPoint)
}

func TestVaultGivesAToken(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	mount, role := v.NewAppRole(t, policy), lab.UniqueName("role")+"-secret-id"
	v.Call(t, http.MethodPost, "auth/token/roles/"+role, map[string]any{"allowed_policies": policy}, nil)
	var id struct{ Data map[string]string }
	v.Call(t, http.MethodGet, "auth/"+mount+"/role/web/role-id", nil, &id)
	secretID := "auth/" + mount + "/role/web/secret-id"

	for name, a := range map[string]e2e.Attempt{
		"token":      v.NewTicket(t, "--policy", policy, "--token-ttl", "1h").Given(t, ""),
		"token role": v.NewTicket(t, "--token-role", role).Given(t, ""),
		"approle":    v.NewTicket(t, "--approle", "web", "--mount", mount).Given(t, ""),
		"bare token": v.Bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}).
			Given(t, v.Direct("creation_path: auth/token/create")),
		"bare secret id": v.Bare(t, http.MethodPost, secretID, nil).
			Given(t, v.Direct("creation_path: "+secretID+", role_id: "+id.Data["role_id"])),
	} {
		t.Run(name, func(t *testing.T) {
			a.WantJoined(t, a.Join(t))
			e2e.WantCLIReads(t, a.Machine, path, "key", "value")
			a.Status(t, "--verify").Expect(t, 0)

			token := strings.TrimSpace(lab.ReadFile(t, filepath.Join(a.Out, "tokenjoin.token")))
			lab.Must(t, os.RemoveAll(a.Out))
			restart := lab.Trace{}.Run(t, a.JoinCommand("--json"))
			a.WantJoined(t, restart.Result)
			if restart.Count("connect") != 0 || strings.Contains(restart.Stdout+restart.Stderr, token) {
				t.Errorf("a restart made a connection, or showed the token: %v", restart.Result)
			}

			v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": token}, nil)
			e2e.WantFailure(t, a.Status(t, "--verify"), e2e.ExitRefused, "revoked")
		})
	}
}

func TestVaultKeepsDataFromAnAuthMount(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path := "auth/" + v.NewAppRole(t, "web") + "/role/web/role-id"
	a := v.Bare(t, http.MethodGet, path, nil).Given(t, v.Direct("creation_path: "+path))
	a.WantJoined(t, a.Join(t))
	if got := e2e.ReadJSON[map[string]string](t, filepath.Join(a.Out, "tokenjoin.data")); got["role_id"] == "" {
		t.Errorf("got %v", got)
	}
}

func TestVaultGivesData(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	want := map[string]any{"key": "value", "data": "not an envelope"}
	path, _ := v.NewSecret(t, want)
	full, old := strings.Replace(path, "/", "/data/", 1), lab.UniqueName("kv")
	v.Call(t, http.MethodPost, "sys/mounts/"+old, map[string]string{"type": "kv"}, nil)
	v.Call(t, http.MethodPost, old+"/app", want, nil)

	for name, a := range map[string]e2e.Attempt{
		"version 2":     v.NewTicket(t, "--kv", path, "--field", "key").Given(t, ""),
		"the API's way": v.NewTicket(t, "--kv", full).Given(t, ""),
		"version 1":     v.NewTicket(t, "--kv", old+"/app").Given(t, ""),
		"bare":          v.Bare(t, http.MethodGet, full, nil).Given(t, v.Direct("creation_path: "+full)),
		"any JSON": v.Bare(t, http.MethodPost, "sys/wrapping/wrap", want).
			Given(t, v.Direct("creation_path: sys/wrapping/wrap")),
	} {
		t.Run(name, func(t *testing.T) {
			a.WantJoined(t, a.Join(t))
			if got := e2e.ReadJSON[map[string]any](t, filepath.Join(a.Out, "tokenjoin.data")); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			a.Status(t, "--verify").Expect(t, 0)
		})
	}
}
