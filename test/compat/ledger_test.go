//go:build lab

package compat_test

import (
	"maps"
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// host is a server of the test's own, on which both versions work.
type host struct {
	*lab.Server
	t       *testing.T
	console *lab.Machine
}

func newHost(t *testing.T, flavor lab.Flavor) host {
	s := lab.StartServer(t, flavor)
	return host{s, t, s.NewOperator(t)}
}

func (h host) run(v version, args ...string) lab.Result {
	h.t.Helper()
	return lab.Exec(h.t, v.command(h.t, h.console, args...)).Expect(h.t, 0)
}

func (h host) mint(v version, name string, flags ...string) lab.Token {
	h.t.Helper()
	return lab.ParseToken(h.t, h.run(v, append([]string{"mint", "lxd", "--name", name}, flags...)...).Stdout)
}

// aliases returns the records of version 1.
func (h host) aliases() map[string]string {
	var aliases []struct{ Name, Description string }
	h.Call(h.t, http.MethodGet, "/1.0/images/aliases?recursion=1&project=tokenjoin", nil, &aliases)
	records := map[string]string{}
	for _, alias := range aliases {
		records[alias.Name] = alias.Description
	}
	return records
}

// wantStates checks what the commands that only read say, and that they change nothing.
func (h host) wantStates(want map[string]string) {
	h.t.Helper()
	before := h.Contents(h.t)
	for _, args := range [][]string{{"list"}, {"sweep", "--dry-run"}} {
		type rows []struct{ Name, State string }
		report := decode[struct{ Joins, Machines rows }](h.t, h.run(current, append(args, "lxd", "--json")...))
		got := map[string]string{}
		for _, row := range append(report.Joins, report.Machines...) {
			got[row.Name] = row.State // a name's newest record comes last
		}
		if !maps.Equal(got, want) {
			h.t.Fatalf("%v: want %v, got %v", args, want, got)
		}
	}
	if !reflect.DeepEqual(h.Contents(h.t), before) {
		h.t.Fatal("a command that only reads has changed the server")
	}
}

// wantMoved checks that no image is left, and returns the records.
func (h host) wantMoved() map[string]string {
	h.t.Helper()
	if images := h.Admin(h.t, "image", "list", "--project=tokenjoin", "--format=csv"); images != "" {
		h.t.Fatalf("the ledger still has %s with %v", images, h.aliases())
	}
	return h.Records(h.t)
}

func TestLedgerOfVersionOneIsReadInPlaceAndMovedByAWrite(t *testing.T) {
	for _, flavor := range []lab.Flavor{lab.LXD, lab.Incus} {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, flavor)
			h.mint(released, "web")
			web := h.mint(released, "web", "--replace")
			h.Redeem(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)), h.mint(released, "db", "--projects=default"))
			h.run(released, "sweep", "lxd")
			h.wantStates(map[string]string{"web": "pending", "db": "joined"})

			stored := h.aliases()
			h.mint(current, "new")
			moved := h.wantMoved()
			for name, record := range stored {
				if moved[name] != record {
					t.Errorf("%s was %s, and is %q", name, record, moved[name])
				}
			}
			if len(stored) != 2 || len(moved) != 3 || h.mint(current, "web").Secret != web.Secret {
				t.Fatalf("%v became %v, or the pending token was replaced", stored, moved)
			}

			// The released program sees no profile. It must not remove them, and counts generations from 1 again.
			h.run(released, "sweep", "lxd")
			h.Admin(t, "config", "trust", "revoke-token", "web")
			web = h.mint(released, "web")
			states := map[string]string{"web": "pending", "db": "joined", "new": "pending"}
			h.wantStates(states)
			h.run(current, "sweep", "lxd")
			if h.wantStates(states); len(h.wantMoved()) != 3 || !h.Pending(t, web) {
				t.Errorf("the later token was cancelled, or the records are %v", h.Records(t))
			}
		})
	}
}

// After each kill, two commands at once finish the move.
func TestLedgerOfVersionOneIsMovedDespiteAKill(t *testing.T) {
	t.Parallel()
	h := newHost(t, lab.LXD)
	var killer lab.Killer
	for halfway := 0; ; {
		h.mint(released, "db")
		h.mint(released, "web")
		stored := h.aliases()
		killed := killer.Run(t, h.console.Command("sweep", "lxd")).Killed
		if len(h.Records(t)) == 1 {
			halfway++
		}
		h.wantStates(map[string]string{"web": "pending", "db": "pending"})
		rival := lab.Start(t, h.console.Command("sweep", "lxd"))
		h.run(current, "sweep", "lxd")
		rival.Wait(t).Expect(t, 0)
		if moved := h.wantMoved(); !maps.Equal(moved, stored) {
			t.Fatalf("after a kill at step %d, %v became %v", killer.Step, stored, moved)
		}
		if !killed {
			if halfway < 2 {
				t.Errorf("only %d kills came between the two records", halfway)
			}
			return
		}
		for record := range stored {
			h.Call(t, http.MethodDelete, "/1.0/profiles/"+record+"?project=tokenjoin", nil, nil)
		}
		for _, name := range []string{"db", "web"} {
			h.Admin(t, "config", "trust", "revoke-token", name)
		}
	}
}
