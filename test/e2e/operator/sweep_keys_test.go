//go:build lab

package operator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestSweepRemovesSpentTicketsFromInstances(t *testing.T) {
	host := lab.StartServer(t, lab.LXD)
	type key struct {
		e2e.TicketMode
		name, line string
		goes       bool
	}
	var keys []key
	instance := host.NewInstance(t)
	put := func(m e2e.TicketMode, name, line string, goes bool) {
		k := key{m, "user.tokenjoin." + strings.NewReplacer(" ", "-", "_", "-").Replace(name) + ".token", line, goes}
		instance.Set(t, k.name, line)
		keys = append(keys, k)
	}
	operator := e2e.TicketMode{}.OnHost(t, host)
	expiring := otherTicketServers.VaultData(t)
	expired := expiring.RunMint(t, "--ttl=1s")
	put(expiring, "expired", expired, true)
	for _, mode := range e2e.TicketModes {
		spent, pending, foreign := mode.Make(otherTicketServers, t), mode.Make(otherTicketServers, t),
			mode.Make(e2e.SharedTicketServers, t)
		line := spent.RunMint(t)
		spent.Join(t, line)
		put(spent, "spent "+mode.Name, line, true)
		put(pending, "pending "+mode.Name, pending.RunMint(t), false)
		put(foreign, "foreign "+mode.Name, foreign.RunMint(t), false)
		operator = operator.With(spent.Env...)
	}
	time.Sleep(time.Until(expiring.Parse(t, expired).Expires.Add(2 * time.Second)))

	wantKeys := func(result lab.Result, swept bool) {
		t.Helper()
		config := instance.Record(t).Config
		for _, k := range keys {
			if k.WantNoSecret(t, k.line, result); (config[k.name] != k.line) != (k.goes && swept) {
				t.Errorf("%s is set: %v, after %v", k.name, config[k.name] != "", result)
			}
		}
	}
	plan := lab.Exec(t, operator.Command("sweep", "--dry-run")).Expect(t, 0)
	wantKeys(plan, false)
	for _, k := range keys {
		if strings.Contains(plan.Stdout, k.name) != k.goes {
			t.Errorf("%s is wrong in %v", k.name, plan)
		}
	}
	wantKeys(lab.Exec(t, operator.Command("sweep")).Expect(t, 0), true)

	// An operator whom the servers tell nothing removes no live ticket.
	powerless := lab.Exec(t, operator.With("CONSUL_HTTP_TOKEN=", "VAULT_TOKEN=", "NOMAD_TOKEN=").Command("sweep"))
	e2e.WantFailure(t, powerless, e2e.ExitRefused, "CONSUL_HTTP_TOKEN")
	wantKeys(powerless, true)
	for _, k := range keys {
		if !k.goes && k.Made != nil {
			k.Join(t, k.line)
		}
	}
}
