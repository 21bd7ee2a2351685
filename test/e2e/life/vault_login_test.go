//go:build lab

package life_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// joinOnceExpired ends the machine's token on the server, and runs join by a clock that is past its expiry.
func joinOnceExpired(t *testing.T, v e2e.VaultCluster, m *lab.Machine) lab.Result {
	t.Helper()
	v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": e2e.HeldToken(t, m)}, nil)
	return lab.Trace{Skew: pastExpiry}.Run(t, m.JoinCommand()).Result
}

// pastExpiry is longer than Vault's default TTL of 32 days.
const pastExpiry = 40 * 24 * time.Hour

func TestVaultRenewalOutlastsAFailingRead(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	for _, how := range []string{"renew", "join"} {
		t.Run(how, func(t *testing.T) {
			// The secret that fails is the first to be read.
			gone, kept, file := lab.UniqueName("a"), lab.UniqueName("b"), filepath.Join(lab.Dir(t), "rendered")
			v.Put(t, gone, map[string]any{"key": "a0"})
			v.Put(t, kept, map[string]any{"key": "b0"})
			policy := v.NewPolicy(t, "secret/data/"+gone, "secret/data/"+kept)
			read := fmt.Sprintf("read: {a: secret/%s, b: secret/%s}", gone, kept)
			files := "{path: " + file + ", template: '{{.secrets.a.key}} {{.secrets.b.key}} {{.token}}'}"
			m, _ := v.WithJWT(t, policy, read, files)
			logIn := func() lab.Result { return joinOnceExpired(t, v, m) }
			if how == "renew" { // each token is at its max TTL from the start, so it cannot be extended
				role := map[string]any{"token_policies": policy, "token_ttl": "2h", "token_explicit_max_ttl": "1h"}
				m, _ = v.JoinedByAppRole(t, role, "joins: {default: {vault: {"+read+"}, files: ["+files+"]}}")
				logIn = func() lab.Result { return e2e.Tend(t, m, "renew", "--force") }
			}
			m.Join(t).Expect(t, 0)
			want := func(values string) {
				t.Helper()
				if token := e2e.HeldToken(t, m); lab.ReadFile(t, file) != values+" "+token || !v.Accepts(t, token) {
					t.Fatalf("want a working token rendered after %q, not after %.5q", values, lab.ReadFile(t, file))
				}
			}

			v.Call(t, http.MethodDelete, "secret/metadata/"+gone, nil, nil)
			for _, value := range []string{"b1", "b2", "b3"} {
				v.Put(t, kept, map[string]any{"key": value})
				old := e2e.HeldToken(t, m)
				if e2e.WantFailure(t, logIn(), e2e.ExitRefused, vault.ErrNoSecret.Error()); e2e.HeldToken(t, m) == old {
					t.Fatal("there was no new login")
				}
				want("a0 " + value)
			}

			v.Put(t, gone, map[string]any{"key": "a1"})
			e2e.Tend(t, m, "renew").Expect(t, 0)
			if want("a1 b3"); len(vaultTokensWith(t, v, policy)) != 1 {
				t.Error("an earlier token is still valid")
			}
		})
	}
}

func TestVaultRefusedTokenDoesNotBlockALogin(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	m, jwt := v.WithJWT(t, "web", "", "")
	spent := v.NewTicket(t, "--policy", "web")
	v.CallAs(t, spent.Wrapping, http.MethodPost, "sys/wrapping/unwrap", nil)
	m.GiveToken(t, spent.Text())

	// The platform is late with the JWT, so the refusal is on record before any login.
	lab.Must(t, os.Rename(jwt, jwt+".late"))
	e2e.WantFailure(t, m.Join(t, e2e.Once), e2e.ExitRefused, vault.ErrUnwrapped.Error())
	lab.Must(t, os.Rename(jwt+".late", jwt))
	for range 2 {
		if m.Join(t).Expect(t, 0); !v.Accepts(t, e2e.HeldToken(t, m)) {
			t.Fatal("the token does not work")
		}
	}
	if joinOnceExpired(t, v, m).Expect(t, 0); !v.Accepts(t, e2e.HeldToken(t, m)) {
		t.Error("there was no second login")
	}
}

func TestVaultJoinAfterTheTokensExpiry(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	for uses, exit := range map[int]int{0: 0, 1: e2e.ExitRefused} {
		m, _ := v.JoinedByAppRole(t, map[string]any{"token_policies": "web", "secret_id_num_uses": uses}, "")
		token := e2e.HeldToken(t, m)
		if (lab.Trace{Skew: pastExpiry}).Run(t, m.JoinCommand()).Expect(t, 0); e2e.HeldToken(t, m) != token {
			t.Error("a fast clock has cost the machine a token that Vault accepts")
		}
		if joinOnceExpired(t, v, m).Expect(t, exit); v.Accepts(t, e2e.HeldToken(t, m)) != (exit == 0) {
			t.Errorf("with secret_id_num_uses=%d, the exit status %d is wrong about the token", uses, exit)
		}
	}
}
