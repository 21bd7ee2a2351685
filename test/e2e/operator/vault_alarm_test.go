//go:build lab

package operator_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/guest/targets/nomad"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/vault"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantNoAlarm(t *testing.T, result lab.Result, exit int, cause error) {
	t.Helper()
	e2e.WantFailure(t, result, exit, cause.Error())
	if strings.Contains(result.Stderr, "intercept") || strings.Contains(result.Stderr, "stolen") {
		t.Errorf("a false alarm from %v", result)
	}
}

func TestVaultBehindAProxy(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	own := v.NewToken(t, "auth/token/create", map[string]any{"policies": []string{"default"}})

	forced, ca := v.StartProxy(t, own, `"force"`)
	a := v.NewTicket(t, "--policy", policy, "--address", forced, "--ca-file", ca).Given(t, "")
	for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
		wantNoAlarm(t, result, e2e.ExitUsage, vault.ErrProxy)
		a.WantUnspent(t, result)
	}
	a.GiveConfig(t, v.Direct(""))
	a.WantJoined(t, a.Join(t))

	// Leaving through it would revoke the proxy's token, and leave the machine's.
	m, signer := lab.NewMachine(t), lab.NewSigner(t)
	m.GiveToken(t, signer.JWT(t, "web-1", lab.Patience))
	login := "jwt: {role: web, mount: " + v.NewJWTLogin(t, signer, "web-1", policy) + "}"
	m.GiveConfig(t, "joins: {default: {addresses: ['"+forced+"'], vault: {ca_file: "+ca+", "+login+"}}}")
	m.Join(t).Expect(t, 0)
	wantNoAlarm(t, m.Status(t, "--verify"), e2e.ExitUsage, vault.ErrProxy)
	if left := e2e.OnlyTended(t, e2e.Tend(t, m, "leave", "default")); len(left.Chores) != 1 || !v.Accepts(t, own) {
		t.Errorf("want the proxy's token untouched, and the machine's left for the operator; got %v", left)
	}

	polite, ca := v.StartProxy(t, own, "true")
	a = v.NewTicket(t, "--policy", policy, "--address", polite, "--ca-file", ca).
		Given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}")
	a.WantJoined(t, a.Join(t))
	a.Status(t, "--verify").Expect(t, 0)
}

func TestAnotherClusterIsNoTheft(t *testing.T) {
	t.Run("vault", func(t *testing.T) {
		a := e2e.SharedVault(t).NewTicket(t, "--policy", "web").Given(t, otherTicketServers.Vault(t).Direct(""))
		wantNoAlarm(t, a.Join(t), e2e.ExitRefused, vault.ErrOtherCluster)
		a.GiveConfig(t, "joins: {default: {}}")
		a.WantJoined(t, a.Join(t))
	})
	t.Run("nomad", func(t *testing.T) {
		m, _ := e2e.MachineHolding(t, e2e.SharedTicketServers.NomadToken(t).RunMint(t))
		m.GiveConfig(t, otherTicketServers.Nomad(t).BareConfig(""))
		wantNoAlarm(t, m.Join(t), e2e.ExitRefused, nomad.ErrOtherCluster)
		m.GiveConfig(t, "joins: {default: {}}")
		m.Join(t).Expect(t, 0)
	})
}
