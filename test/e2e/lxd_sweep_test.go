package e2e_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

type lxdSweepRow struct {
	Name, State, Action, Instance string
	Copies                        []struct{ Place, Command string }
}

// sweep returns the report by name.
func (h lxdHost) sweep(t *testing.T, args ...string) map[string]lxdSweepRow {
	t.Helper()
	var report struct{ Joins []lxdSweepRow }
	result := lab.Exec(t, h.desk.Command(append([]string{"sweep", "--json"}, args...)...)).Expect(t, 0)
	lab.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
	rows := map[string]lxdSweepRow{}
	for _, row := range report.Joins {
		rows[row.Name] = row
	}
	return rows
}

// wantSweep checks that a dry run changes nothing and foretells the sweep, and that both give these states.
func (h lxdHost) wantSweep(t *testing.T, states map[string]string, args ...string) map[string]lxdSweepRow {
	t.Helper()
	before := h.Contents(t)
	foretold := h.sweep(t, append(args, "--dry-run")...)
	h.wantContents(t, before)
	rows := h.sweep(t, args...)
	if !maps.EqualFunc(rows, states, func(row lxdSweepRow, state string) bool { return row.State == state }) {
		t.Fatalf("want %v, got %+v", states, rows)
	}
	if !maps.EqualFunc(rows, foretold, func(a, b lxdSweepRow) bool { return a.State == b.State && a.Action == b.Action }) {
		t.Errorf("the dry run said %+v\nand the sweep %+v", foretold, rows)
	}
	return rows
}

func (h lxdHost) named(t *testing.T, names ...string) (instances []*lab.Instance) {
	for _, name := range names {
		instances = append(instances, h.NewInstanceIn(t, "default", name))
	}
	return instances
}

func TestLXDSweepTouchesOnlyItsOwn(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		all := h.named(t, "late", "spent", "waiting", "foreign")
		late, spent, waiting, foreign := all[0], all[1], all[2], all[3]
		h.Admin(t, "project", "create", "tokenjoin")
		used := h.Mint(t)
		h.Redeem(t, newPair(t), used)
		foreign.Set(t, tokenKey, used.Text())
		foreign.Set(t, "user.other", h.Mint(t).Text())
		h.Admin(t, "profile", "set", "default", "user.token="+used.Text())
		h.wantSweep(t, nil)
		before := h.Contents(t)
		if before["project tokenjoin"] == nil {
			t.Fatal("the user's own project is gone")
		}

		h.mintInto(t, late, "--ttl=1s")
		expiry := time.Now().Add(time.Second)
		live := h.mintInto(t, waiting)
		h.mint(t, "--instance", spent.Name, "--key", "user.custom").Expect(t, 0)
		h.Redeem(t, newPair(t), lab.ParseToken(t, spent.Get(t, "user.custom")))
		h.Admin(t, "copy", spent.Name, "copy")
		if images := h.Admin(t, "image", "list", "--project=tokenjoin", "--format=csv"); images != "" {
			t.Errorf("the user's own project holds %s", images)
		}
		time.Sleep(time.Until(expiry))
		table := lab.Exec(t, h.desk.Command("sweep", "--dry-run")).Expect(t, 0)
		if wantUnseen(t, live, table); !strings.Contains(table.Stdout, "cancel the token") || strings.Count(table.Stdout, "\n") != 4 {
			t.Errorf("want a table of three from %v", table)
		}

		h.wantSweep(t, map[string]string{"late": "expired", "spent": "joined", "waiting": "pending"})
		h.wantNothingFor(t, late.Name)
		wantKeyGone(t, late, tokenKey)
		wantKeyGone(t, spent, "user.custom")
		if config := h.Admin(t, "config", "show", "copy"); strings.Contains(config, "user.custom") {
			t.Errorf("the copy still has\n%s", config)
		}
		wantTrusted(t, h.Server, live, bootInstance(t, waiting).Out)

		h.Admin(t, "delete", "copy")
		h.Revoke(t, spent.Name)
		h.Revoke(t, waiting.Name)
		h.sweep(t, "--revoke-orphans")
		h.wantContents(t, before)
	})
}

func TestLXDSweepReportsSnapshotsAndProfiles(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		// The commands have to name a remote that is not the default, and a project that is not the remote's.
		far, _ := h.remotely(t)
		project := h.NewProject(t)
		far.lxc(t, "project", "switch", "far:"+project)
		instances := []*lab.Instance{h.NewInstance(t), h.NewInstanceIn(t, project, "other")}
		before := h.Contents(t)
		for _, instance := range instances {
			token := h.mintInto(t, instance, "--ttl=1s")
			h.Call(t, http.MethodPost, "/1.0/instances/"+instance.Name+"/snapshots?project="+instance.Project, map[string]string{"name": "it's"}, nil)
			h.Admin(t, "profile", "set", "default", "user."+instance.Name+"="+token.Text())
		}
		time.Sleep(time.Second)
		far.sweep(t, "--remote=far")
		table := lab.Exec(t, far.desk.Command("sweep", "--remote=far")).Expect(t, 0)
		rows := far.sweep(t, "--remote=far")
		for _, instance := range instances {
			copies := rows[instance.Name].Copies
			if len(copies) != 2 {
				t.Fatalf("want a snapshot and a profile, got %+v", rows)
			}
			for _, c := range copies {
				if far.paste(t, c.Command); !strings.Contains(table.Stdout, c.Command) {
					t.Errorf("want %s from %v", c.Command, table)
				}
			}
		}
		h.sweep(t)
		h.wantContents(t, before)
	})
}

func TestLXDSweepReplacesWhatARestartLost(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		all, project := h.named(t, "lost", "late", "revoked"), h.NewProject(t)
		lost, late, revoked := all[0], all[1], all[2]
		h.mintInto(t, late, "--ttl=1s")
		expiry := time.Now().Add(time.Second)
		old := h.mintInto(t, lost, "--projects", project, "--address", h.Address, "--address", "example.invalid:1")
		h.printed(t, "--name", "printed")
		h.Stop()
		h.Start(t)
		h.mintInto(t, revoked)
		h.Admin(t, "config", "trust", "revoke-token", revoked.Name)
		time.Sleep(time.Until(expiry))

		h.wantSweep(t, map[string]string{"lost": "pending", "late": "expired", "revoked": "expired", "printed": "expired"})
		fresh := lab.ParseToken(t, lost.Get(t, tokenKey))
		if got := h.PendingSecrets(t, ""); !slices.Equal(got, []string{fresh.Secret}) || !slices.Equal(fresh.Addresses, old.Addresses) {
			t.Fatalf("want %+v alone in the place of %+v, got %v", fresh, old, got)
		}
		wantKeyGone(t, revoked, tokenKey)
		guest := bootInstance(t, lost)
		wantAnswer(t, h.CallAs(t, installedPair(t, guest.Out), http.MethodPatch, lost.Path(), struct{}{}), http.StatusForbidden, "")
		h.wantSweep(t, map[string]string{"lost": "joined"})
		wantKeyGone(t, lost, tokenKey)
	})
}

func TestLXDSweepRevokesOrphans(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		project := h.NewProject(t)
		h.Trust(t, newPair(t))
		before := h.Contents(t)
		guests := map[string]*lab.Machine{}
		for _, instance := range h.named(t, "deleted", "renewed", "renamed", "moved") {
			h.mintInto(t, instance)
			guests[instance.Name] = bootInstance(t, instance)
		}
		h.sweep(t)
		renewed := guests["renewed"]
		first := installedPair(t, renewed.Out)
		lab.Exec(t, renewed.Command("renew", "--force", "--state-dir", renewed.State)).Expect(t, 0)
		if installedPair(t, renewed.Out) == first {
			t.Fatal("the certificate was not replaced")
		}
		h.mintInto(t, h.named(t, "unborn")[0])
		h.Admin(t, "copy", "deleted", "copy")
		h.Admin(t, "delete", "deleted", "renewed", "unborn")
		h.Admin(t, "move", "renamed", "anew")
		h.Admin(t, "move", "moved", "moved", "--target-project", project)

		states := map[string]string{"deleted": "orphaned", "renewed": "orphaned", "unborn": "orphaned", "renamed": "joined", "moved": "joined"}
		if rows := h.wantSweep(t, states); rows["renamed"].Instance != "anew" {
			t.Errorf("got %+v", rows)
		}
		h.wantNothingFor(t, "unborn")
		wantClientWorks(t, h.Server, renewed.Out)

		delete(states, "unborn")
		h.wantSweep(t, states, "--revoke-orphans")
		h.wantNothingFor(t, "deleted")
		h.wantNothingFor(t, "renewed")
		wantClientWorks(t, h.Server, guests["renamed"].Out)

		h.Admin(t, "delete", "anew", "copy")
		h.Admin(t, "delete", "moved", "--project", project)
		h.sweep(t, "--revoke-orphans")
		h.wantContents(t, before)
	})
}

func TestLXDSweepReportsTwoClientsOfOneToken(t *testing.T) {
	t.Parallel()
	h := hostOf(t, lab.StartServer(t, lab.LXD))
	h.Redeem(t, newPair(t), h.printed(t, "--name", "twice"))
	h.Redeem(t, newPair(t), h.MintFor(t, "twice"))
	before := h.Contents(t)
	wantFailure(t, lab.Exec(t, h.desk.Command("sweep")), exitRefused, "2 clients", "--replace")
	h.wantContents(t, before)
	wantLive(t, h, h.printed(t, "--name", "twice", "--replace"))
}

// The sweep reads the tokens again after it has cancelled one, and by then another has run out.
func TestLXDSweepForgetsNoTokenThatExpiresMeanwhile(t *testing.T) {
	t.Parallel()
	h := hostOf(t, lab.StartServer(t, lab.LXD))
	var once sync.Once
	slow := h.through(t, func(r *http.Request) {
		if r.Method == http.MethodDelete {
			once.Do(func() { time.Sleep(2 * time.Second) })
		}
	})
	before := h.Contents(t)
	h.printed(t, "--name", "first", "--ttl=1s")
	h.printed(t, "--name", "second", "--ttl=3s")
	time.Sleep(time.Second)
	slow.sweep(t)
	h.sweep(t)
	h.wantContents(t, before)
}

func TestLXDSweepUnsetsAKeyThatAnotherEditPutsBack(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		h.mintInto(t, instance, "--ttl=1s")
		text := instance.Get(t, tokenKey)
		time.Sleep(time.Second)
		var putBack atomic.Bool
		far := h.through(t, func(*http.Request) {
			if instance.Get(t, tokenKey) == "" && putBack.CompareAndSwap(false, true) {
				instance.Set(t, tokenKey, text)
			}
		})
		if row := far.sweep(t)[instance.Name]; !putBack.Load() || !strings.HasSuffix(row.Action, "remove the record") {
			t.Errorf("put back: %v, and the sweep says %+v", putBack.Load(), row)
		}
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestLXDMintAndSweepInACluster(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		one, two := lab.StartCluster(t, flavor)
		one.AddClusterStorage(t)
		first, second := hostOf(t, one), hostOf(t, two)
		instance := first.NewInstance(t)
		before := first.Contents(t)

		var runs []*lab.Process
		for range 3 {
			runs = append(runs, lab.Start(t, first.mintCommand("--name", "both")), lab.Start(t, second.mintCommand("--name", "both")))
		}
		for _, run := range runs {
			first.wantOnlyToken(t, lab.ParseToken(t, run.Wait(t).Expect(t, 0).Stdout))
		}
		first.wantOnlyToken(t, first.printed(t, "--name", "both", "--replace", "--ttl=1s"))
		time.Sleep(time.Second)
		second.wantSweep(t, map[string]string{"both": "expired"})
		first.wantContents(t, before)

		second.mintInto(t, instance)
		first.wantSweep(t, map[string]string{instance.Name: "pending"})
		two.Stop()
		two.Start(t)
		first.sweep(t)
		run := second.await(t, instance)
		guest := bootInstance(t, instance)
		run.Wait(t).Expect(t, 0)
		wantTrusted(t, one, run.token, guest.Out)
		lab.Must(t, second.operator(t).Revoke(t.Context(), instance.Name))
		first.wantContents(t, before)
	})
}
