//go:build lab

package vault_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantNoTokenWritten(t *testing.T, m *lab.Machine, result lab.Result, exit int, cause error) {
	t.Helper()
	if e2e.WantFailure(t, result, exit, cause.Error()); e2e.Exists(filepath.Join(m.Out, "tokenjoin.token")) {
		t.Errorf("a token was written by %v", result)
	}
}

func TestVaultLargeSecret(t *testing.T) {
	t.Parallel()
	v, want := e2e.SharedVault(t), map[string]any{}
	for i := range 10 { // Vault takes no single value over 1 MiB
		want[fmt.Sprint("key", i)] = strings.Repeat("x", 512<<10)
	}
	path, _ := v.NewSecret(t, want)
	e2e.WantFailure(t, lab.Exec(t, v.Tokenjoin("mint", "vault", "--kv", path)), e2e.ExitRefused,
		hashi.ErrTooLarge.Error())

	// One that was wrapped with no such check arrives whole.
	full := strings.Replace(path, "/", "/data/", 1)
	a := v.Bare(t, http.MethodGet, full, nil).Given(t, v.Direct("creation_path: "+full))
	a.WantJoined(t, a.Join(t))
	if !maps.Equal(e2e.ReadJSON[map[string]any](t, filepath.Join(a.Out, "tokenjoin.data")), want) {
		t.Error("the secret was not written whole")
	}
	a.Status(t, "--verify").Expect(t, 0)
}

func TestVaultNeverUsesATokenUp(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	first, one := v.NewSecret(t, map[string]any{"key": "value"})
	second, two := v.NewSecret(t, map[string]any{"key": "value"})
	policies := []string{one, two}
	reads := fmt.Sprintf("read: {a: %s, b: %s, same: %[1]s}", first, second)
	roles := map[string]func(uses int) []string{
		"approle": func(uses int) []string {
			mount := v.EnableAuth(t, "approle")
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web",
				map[string]any{"token_policies": policies, "token_num_uses": uses}, nil)
			return []string{"--approle", "web", "--mount", mount}
		},
		"token role": func(uses int) []string {
			role := lab.UniqueName("role")
			v.Call(t, http.MethodPost, "auth/token/roles/"+role,
				map[string]any{"allowed_policies": policies, "token_num_uses": uses}, nil)
			return []string{"--token-role", role}
		},
	}
	for name, flags := range roles {
		for uses := 1; uses <= 3; uses++ {
			a, left := v.NewTicket(t, flags(uses)...).Given(t, v.Direct(reads)), uses-2
			if left < 1 {
				for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
					wantNoTokenWritten(t, a.Machine, result, e2e.ExitUsage, vault.ErrUses)
					a.WantUnspent(t, result)
				}
				a.GiveConfig(t, v.Direct(""))
				left = uses
			}
			a.Join(t).Expect(t, 0)
			a.Status(t, "--verify").Expect(t, 0)
			e2e.Tend(t, a.Machine, "renew").Expect(t, 0)
			if got := v.UsesLeft(t, a.Machine); got != left {
				t.Errorf("%s with %d uses: %d are left, want %d", name, uses, got, left)
			}
		}
	}

	t.Run("a bare token does not tell until it is unwrapped", func(t *testing.T) {
		const path = "creation_path: auth/token/create"
		a := v.Bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": policies, "num_uses": 1}).
			Given(t, v.Direct(path+", "+reads))
		wantNoTokenWritten(t, a.Machine, a.Join(t), e2e.ExitUsage, vault.ErrUses)
		a.GiveConfig(t, v.Direct(path))
		a.Join(t).Expect(t, 0)
		if !v.Accepts(t, e2e.HeldToken(t, a.Machine)) {
			t.Error("the token has lost its one use")
		}
		e2e.WantFailure(t, a.Status(t, "--verify"), e2e.ExitRefused, vault.ErrRevoked.Error())
	})
	t.Run("a read that failed took a use", func(t *testing.T) {
		late := lab.UniqueName("late")
		request := map[string]any{"policies": []string{v.NewPolicy(t, "secret/data/"+late)}, "num_uses": 2}
		a := v.Bare(t, http.MethodPost, "auth/token/create", request).
			Given(t, v.Direct("creation_path: auth/token/create, read: {a: secret/"+late+"}"))
		a.Join(t).Expect(t, e2e.ExitRefused)
		v.Put(t, late, map[string]any{"key": "value"})
		wantNoTokenWritten(t, a.Machine, a.Join(t), e2e.ExitUsage, vault.ErrUses)
		a.GiveConfig(t, v.Direct("creation_path: auth/token/create"))
		a.Join(t).Expect(t, 0)
		if !v.Accepts(t, e2e.HeldToken(t, a.Machine)) {
			t.Error("the token has lost its last use")
		}
	})
	t.Run("a login is made again once its role allows more", func(t *testing.T) {
		m, signer := lab.NewMachine(t), lab.NewSigner(t)
		mount := v.NewJWTLogin(t, signer, "web-1", one+","+two)
		jwt := lab.WriteFile(t, filepath.Join(m.Dir, "jwt"), signer.JWT(t, "web-1", lab.Patience))
		m.GiveConfig(t, v.Direct("jwt: {role: web, mount: "+mount+", file: "+jwt+"}, "+reads))
		allow := func(uses int) {
			v.Call(t, http.MethodPost, "auth/"+mount+"/role/web",
				map[string]any{"role_type": "jwt", "token_num_uses": uses}, nil)
		}
		allow(2)
		wantNoTokenWritten(t, m, m.Join(t), e2e.ExitUsage, vault.ErrUses)
		allow(3)
		m.Join(t).Expect(t, 0)
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		if got := v.UsesLeft(t, m); got != 1 {
			t.Errorf("%d uses are left", got)
		}
	})
}

func TestVaultTokenThatDiedInItsWrapper(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	policy := v.NewPolicy(t, "secret/data/none")
	a := v.NewTicket(t, "--policy", policy, "--token-ttl", "1s").Given(t, "")
	lab.Eventually(t, func() error {
		for _, accessor := range v.List(t, "auth/token/accessors") {
			token := v.CallAs(t, v.Root, http.MethodPost, "auth/token/lookup-accessor",
				map[string]string{"accessor": accessor})
			if strings.Contains(token.Body, policy) {
				return errors.New("the token is live")
			}
		}
		return nil
	})
	for range 2 {
		wantNoTokenWritten(t, a.Machine, a.Join(t), e2e.ExitRefused, vault.ErrRevoked)
	}
	a.Ticket = v.NewTicket(t, "--policy", policy)
	a.Present = e2e.ByFile(t, a.Machine, a.Text())
	a.WantJoined(t, a.Join(t))
}
