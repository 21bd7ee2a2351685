package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/target/nomad"
	"github.com/tokenjoin/tokenjoin/internal/target/vault"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantNoAlarm(t *testing.T, result lab.Result, exit int, cause error) {
	t.Helper()
	wantFailure(t, result, exit, cause.Error())
	if strings.Contains(result.Stderr, "intercept") || strings.Contains(result.Stderr, "stolen") {
		t.Errorf("a false alarm from %v", result)
	}
}

func (v vaultCluster) newToken(t *testing.T, path string, request map[string]any) string {
	var made struct {
		Auth struct {
			Token string `json:"client_token"`
		}
	}
	v.Call(t, http.MethodPost, path, request, &made)
	return made.Auth.Token
}

func TestVaultBehindAProxy(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	own := v.newToken(t, "auth/token/create", map[string]any{"policies": []string{"default"}})

	forced, ca := v.StartProxy(t, own, `"force"`)
	a := v.newTicket(t, "--policy", policy, "--address", forced, "--ca-file", ca).given(t, "")
	for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
		wantNoAlarm(t, result, exitUsage, vault.ErrProxy)
		a.wantUnspent(t, result)
	}
	a.GiveConfig(t, v.direct(""))
	a.wantJoined(t, a.Join(t))

	// Leaving through it would revoke the proxy's token, and leave the machine's.
	m, signer := lab.NewMachine(t), lab.NewSigner(t)
	m.GiveToken(t, signer.JWT(t, "web-1", lab.Patience))
	login := "jwt: {role: web, mount: " + v.NewJWTLogin(t, signer, "web-1", policy) + "}"
	m.GiveConfig(t, "joins: {default: {addresses: ['"+forced+"'], vault: {ca_file: "+ca+", "+login+"}}}")
	m.Join(t).Expect(t, 0)
	wantNoAlarm(t, m.Status(t, "--verify"), exitUsage, vault.ErrProxy)
	if left := onlyTended(t, tend(t, m, "leave", "default")); len(left.Chores) != 1 || !v.accepts(t, own) {
		t.Errorf("want the proxy's token untouched, and the machine's left for the operator; got %v", left)
	}

	polite, ca := v.StartProxy(t, own, "true")
	a = v.newTicket(t, "--policy", policy, "--address", polite, "--ca-file", ca).
		given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	a.wantJoined(t, a.Join(t))
	a.Status(t, "--verify").Expect(t, 0)
}

func TestAnotherClusterIsNoTheft(t *testing.T) {
	t.Run("vault", func(t *testing.T) {
		a := sharedVault(t).newTicket(t, "--policy", "web").given(t, otherTicketServers.vault(t).direct(""))
		wantNoAlarm(t, a.Join(t), exitRefused, vault.ErrOtherCluster)
		a.GiveConfig(t, "joins: {default: {}}")
		a.wantJoined(t, a.Join(t))
	})
	t.Run("nomad", func(t *testing.T) {
		m, _ := machineHolding(t, sharedTicketServers.nomadToken(t).mint(t))
		m.GiveConfig(t, otherTicketServers.nomad(t).bareConfig(""))
		wantNoAlarm(t, m.Join(t), exitRefused, nomad.ErrOtherCluster)
		m.GiveConfig(t, "joins: {default: {}}")
		m.Join(t).Expect(t, 0)
	})
}
