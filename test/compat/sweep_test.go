//go:build lab

package compat_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// sweep runs a sweep from the first machine's console. It observes what is said of these machines, since the server
// also has the records of other trials, and returns their states.
func sweep(machines []*machine, args ...string) (states []string) {
	first := machines[0]
	result := lab.Exec(first.t, first.operate(first.operator, append([]string{"sweep"}, args...)...)).Expect(first.t, 0)
	report := decode[map[string]any](first.t, result)
	joins := decode[struct{ Joins []map[string]any }](first.t, result).Joins
	var own []any
	for _, m := range machines {
		for _, join := range joins {
			if join["name"] == m.name {
				own, states = append(own, join), append(states, join["state"].(string))
				if join["state"] == "revoked" { // a corrected result, which the caller checks
					join["state"] = "expired"
				}
			}
		}
	}
	report["joins"] = own
	first.observe("sweep "+strings.Join(args, " "), report)
	return states
}

func wantStates(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("want the states %v, got %v", want, got)
	}
}

// newMachines returns machines that have a token each.
func (tr *trial) newMachines(kind string, n int) (machines []*machine) {
	for range n {
		m := tr.newMachine(kind)
		m.mintWith(m.mint)
		machines = append(machines, m)
	}
	return machines
}

// A sweep acts on a whole server, so the tests here do not run beside the others.

func TestSweepOfTheLedger(t *testing.T) {
	eachKind(t, []string{"lxd instance", "incus instance"}, func(t *testing.T, kind string) {
		server := sharedLXD
		if kind == "incus instance" {
			server = sharedIncus
		}
		compare(t, func(tr *trial) {
			machines := tr.newMachines(kind, 4)
			pending, member, revoked, orphan := machines[0], machines[1], machines[2], machines[3]
			for _, m := range machines[1:] {
				m.joinWith(m.join)
			}
			server(tr.t).Revoke(tr.t, revoked.name)
			server(tr.t).Call(tr.t, http.MethodDelete, orphan.instance.Path(), nil, nil)
			orphan.instance = nil

			removed := map[version]string{released: "expired", current: "revoked"}[tr.operator]
			wantStates(tr.t, sweep(machines, "lxd", "--dry-run"), "pending", "joined", removed, "orphaned")
			sweep(machines, "lxd", "--revoke-orphans")
			wantStates(tr.t, sweep(machines, "lxd"), "pending", "joined")

			// Minting again finds the records, and makes nothing.
			token := pending.instance.Get(tr.t, "user.tokenjoin.token")
			pending.mintWith(tr.operator)
			member.mintWith(tr.operator)
			if pending.instance.Get(tr.t, "user.tokenjoin.token") != token {
				tr.t.Error("the pending token was replaced")
			}
			pending.joinWith(pending.join)
			for _, m := range machines {
				m.observeState()
			}
		}, upgraded)
	})
}

func TestSweepOfTickets(t *testing.T) {
	eachKind(t, []string{"consul ticket", "nomad token"}, func(t *testing.T, kind string) {
		compare(t, func(tr *trial) {
			machines := tr.newMachines(kind, 3)
			pending, member, expired := machines[0], machines[1], machines[2]
			member.joinWith(member.join)
			server := pending.mintArgs[0]
			expire[server](expired)

			wantStates(tr.t, sweep(machines, server, "--dry-run"), "pending", "joined", "expired")
			sweep(machines, server)
			sweep(machines, server)

			member.wantWorking()
			pending.joinWith(pending.join)
			expired.do(expired.join, "join").Expect(tr.t, exitRefused)
			for _, m := range machines {
				m.observeState()
			}
		}, upgraded)
	})
}

const longAgo = "2020-01-01T00:00:00Z"

// expire moves the date in the record that the released program has kept of a machine's ticket.
var expire = map[string]func(*machine){
	"consul": func(m *machine) {
		c := sharedConsul(m.t)
		path := "/v1/kv/" + c.Keys(m.t, "tokenjoin/records/"+m.name+"/")[0]
		var record map[string]any
		c.Call(m.t, http.MethodGet, path+"?raw", nil, &record)
		record["expires"] = longAgo
		c.Call(m.t, http.MethodPut, path, record, nil)
	},
	"nomad": func(m *machine) {
		n := sharedNomad(m.t)
		for _, policy := range n.Tokens(m.t, "tokenjoin "+m.name)[0].Policies {
			if id, ok := strings.CutPrefix(policy, "tokenjoin-ticket-"); ok {
				path := "/v1/var/tickets/" + id + "?namespace=tokenjoin"
				var receipt struct{ Items map[string]string }
				n.Call(m.t, http.MethodGet, path, nil, &receipt)
				receipt.Items["expires"] = longAgo
				n.CallAs(m.t, n.Management, http.MethodDelete, path, nil)
				n.Call(m.t, http.MethodPut, path, receipt, nil)
			}
		}
	},
}
