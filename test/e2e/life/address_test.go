//go:build lab

package life_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestEachServerIsFollowedToANewAddress(t *testing.T) {
	t.Parallel()
	for kind, newTarget := range map[string]func(*testing.T) e2e.Target{
		"consul": func(t *testing.T) e2e.Target { return e2e.ConsulTarget{ConsulCluster: e2e.SharedConsul(t)} },
		"nomad":  func(t *testing.T) e2e.Target { return e2e.NewNomadLedger(t) },
		"vault": func(t *testing.T) e2e.Target {
			v := e2e.SharedVault(t)
			_, policy := v.NewSecret(t, map[string]any{"key": "value"})
			return e2e.VaultTarget{VaultCluster: v, Flags: []string{"--policy", policy}}
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server := newTarget(t)
			front := func() *lab.Proxy { return lab.NewProxy(t, lab.FreeAddress(), server.Address()) }
			first, second, third := front(), front(), front()
			m, _ := e2e.MachineHolding(t, server.Mint(t, first.Address).Text())
			m.Join(t).Expect(t, 0)
			wantAt := func(address string) {
				t.Helper()
				got := e2e.OnlyJoin(t, e2e.Tend(t, m, "status", "--verify").Expect(t, 0)).Details["address"]
				if env := lab.ReadFile(t, m.Out+"/tokenjoin.env"); got != address ||
					kind != "consul" && !strings.Contains(env, "https://"+address) {
					t.Fatalf("want %s, got %v and %d bytes of environment", address, got, len(env))
				}
			}
			m.GiveConfig(t, fmt.Sprintf("joins: {default: {addresses: [%q]}}", lab.FreeAddress()))
			m.Join(t).Expect(t, e2e.ExitPending)
			wantAt(first.Address)

			first.DropWhen(func(lab.Moment) bool { return true })
			m.GiveConfig(t, fmt.Sprintf("joins: {default: {addresses: [%q]}}", second.Address))
			e2e.Tend(t, m, "renew").Expect(t, 0)
			wantAt(second.Address)

			m.Join(t, "--address", third.Address).Expect(t, 0)
			second.DropWhen(func(lab.Moment) bool { return true })
			follower{Machine: m}.wantQuietBoot(t)
			wantAt(third.Address)
		})
	}
}
