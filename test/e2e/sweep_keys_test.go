package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestSweepRemovesSpentTicketsFromInstances(t *testing.T) {
	host := lab.StartServer(t, lab.LXD)
	type key struct {
		ticketMode
		name, line string
		goes       bool
	}
	var keys []key
	instance := host.NewInstance(t)
	put := func(m ticketMode, name, line string, goes bool) {
		k := key{m, "user.tokenjoin." + strings.NewReplacer(" ", "-", "_", "-").Replace(name) + ".token", line, goes}
		instance.Set(t, k.name, line)
		keys = append(keys, k)
	}
	operator := ticketMode{}.onHost(t, host)
	expiring := otherTicketServers.vaultData(t)
	expired := expiring.mint(t, "--ttl=1s")
	put(expiring, "expired", expired, true)
	for _, mode := range ticketModes {
		spent, pending, foreign := mode.make(otherTicketServers, t), mode.make(otherTicketServers, t), mode.make(sharedTicketServers, t)
		line := spent.mint(t)
		spent.join(t, line)
		put(spent, "spent "+mode.name, line, true)
		put(pending, "pending "+mode.name, pending.mint(t), false)
		put(foreign, "foreign "+mode.name, foreign.mint(t), false)
		operator = operator.with(spent.env...)
	}
	time.Sleep(time.Until(expiring.parse(t, expired).Expires.Add(2 * time.Second)))

	wantKeys := func(result lab.Result, swept bool) {
		t.Helper()
		config := instance.Record(t).Config
		for _, k := range keys {
			if k.wantNoSecret(t, k.line, result); (config[k.name] != k.line) != (k.goes && swept) {
				t.Errorf("%s is set: %v, after %v", k.name, config[k.name] != "", result)
			}
		}
	}
	plan := lab.Exec(t, operator.command("sweep", "--dry-run")).Expect(t, 0)
	wantKeys(plan, false)
	for _, k := range keys {
		if strings.Contains(plan.Stdout, k.name) != k.goes {
			t.Errorf("%s is wrong in %v", k.name, plan)
		}
	}
	wantKeys(lab.Exec(t, operator.command("sweep")).Expect(t, 0), true)

	// An operator whom the servers tell nothing removes no live ticket.
	powerless := lab.Exec(t, operator.with("CONSUL_HTTP_TOKEN=", "VAULT_TOKEN=", "NOMAD_TOKEN=").command("sweep"))
	wantFailure(t, powerless, exitRefused, "CONSUL_HTTP_TOKEN")
	wantKeys(powerless, true)
	for _, k := range keys {
		if !k.goes && k.made != nil {
			k.join(t, k.line)
		}
	}
}
