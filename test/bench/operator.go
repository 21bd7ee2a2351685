package main

import (
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	tokenKey = "user.tokenjoin.token"
	// statedRights and a name fill a server sooner: other mints look for their instance in the whole ledger.
	statedRights = "--restricted=false"
)

func operatorScenarios(joins int) []scenario {
	b, fresh, large, small := &mintBench{}, &mintBench{}, &sweepBench{joins: joins}, &sweepBench{joins: joins / 10}
	listed := &listBench{joins: joins}
	first := &bracket{large: large, small: []*sweepBench{small}}
	for range 5 {
		first.small = append(first.small, &sweepBench{joins: small.joins})
	}
	return []scenario{
		{name: "mint", unit: "ms", ours: b.ours, peer: b.stock, peerName: "lxc config trust add, then lxc config set",
			goal: 1},
		{name: "mint-first", unit: "ms", ours: fresh.opening, peer: fresh.stock,
			peerName: "the same, where the mint must first make the ledger"},
		{name: "list", unit: "ms", ours: listed.ours, peer: listed.stock, peerName: "lxc config trust list",
			goal: 3, rounds: 11},
		{name: "sweep-tokens", unit: "ms", ours: sweepTokens(joins), peer: sweepTokens(joins / 10),
			peerName: "a sweep of a tenth as many joins", goal: 12, rounds: 1},
		{name: "sweep", unit: "ms", ours: first.ours, peer: first.peer,
			peerName: "the same, where each join has an instance", goal: 12, rounds: 1},
		{name: "sweep-idle", unit: "ms", ours: large.again, peer: small.again,
			peerName: "the same, with nothing left to do", goal: 12, rounds: 5},
		{name: "server-read", unit: "ms", ours: large.read, peer: small.read,
			peerName: "one bare reading of an instance, on each of those servers"},
		{name: "sweep-revoke", unit: "ms", ours: large.revoke, peer: small.revoke,
			peerName: "the same, with --revoke-orphans", rounds: 1},
		{name: "server-revoke", unit: "ms", ours: large.distrust, peer: small.distrust,
			peerName: "one bare removal of a certificate, on each of those servers"},
	}
}

type mintBench struct {
	server   *lab.Server
	operator *lab.Machine
	instance *lab.Instance
}

// round measures a mint for a new name, and checks that its token is live and in the key.
func (b *mintBench) round(t lab.T, mint func(name string) float64) float64 {
	if b.server == nil {
		b.server = lab.StartServer(t, lab.LXD)
		b.operator, b.instance = b.server.NewOperator(t), b.server.NewInstance(t)
	}
	name := lab.UniqueName("client")
	took := mint(name)
	if token := lab.ParseToken(t, b.instance.Get(t, tokenKey)); token.Name != name || !b.server.Pending(t, token) {
		t.Fatalf("the round left no live token for %s", name)
	}
	return took
}

func (b *mintBench) ours(t lab.T) float64 {
	return b.round(t, func(name string) float64 {
		return wallTime(t, b.operator.Command("mint", "lxd", "--instance", b.instance.Name, "--name", name))
	})
}

// opening removes the ledger after each round.
func (b *mintBench) opening(t lab.T) float64 {
	took := b.ours(t)
	for record := range b.server.Records(t) {
		b.server.Admin(t, "profile", "delete", "--project=tokenjoin", record)
	}
	b.server.Admin(t, "project", "delete", "tokenjoin")
	return took
}

func (b *mintBench) stock(t lab.T) float64 {
	return b.round(t, func(name string) float64 {
		add := lab.Exec(t, b.server.AdminCommand(t, "config", "trust", "add", "--quiet", "--name", name)).Expect(t, 0)
		set := b.server.AdminCommand(t, "config", "set", b.instance.Name, tokenKey, "-")
		set.Stdin = strings.NewReader(add.Stdout)
		return milliseconds(add.Elapsed) + wallTime(t, set)
	})
}

// sweepBench is a server with an instance for each join. A quarter each are pending, past their TTL, joined with
// the key still set, and joined with the instance gone.
type sweepBench struct {
	joins    int
	pending  *lab.Instance
	server   *lab.Server
	operator *lab.Machine
	// want is how many joins of each state the next sweep must find.
	want map[string]int
}

func (b *sweepBench) fill(t lab.T) {
	if b.server != nil {
		return
	}
	b.server = lab.StartServer(t, lab.LXD)
	b.operator = b.server.NewOperator(t)
	states := []string{"pending", "expired", "joined", "orphaned"}
	b.want = map[string]int{}
	var instances []*lab.Instance
	for i := range b.joins {
		state, ttl := states[i%len(states)], "2h"
		if b.want[state]++; state == "expired" {
			ttl = "1s"
		}
		instances = append(instances, b.server.NewInstance(t))
		lab.Exec(t, b.operator.Command("mint", "lxd", "--instance", instances[i].Name, "--ttl", ttl,
			"--name", instances[i].Name, statedRights)).Expect(t, 0)
	}
	b.pending = instances[0]
	// The clients come last, since each mint has the server list them all.
	for i, instance := range instances {
		state := states[i%len(states)]
		if state == "joined" || state == "orphaned" {
			b.server.Redeem(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)),
				lab.ParseToken(t, instance.Get(t, tokenKey)))
		}
		if state == "orphaned" {
			b.server.Call(t, http.MethodDelete, instance.Path(), nil, nil)
		}
	}
}

func (b *sweepBench) first(t lab.T) float64 {
	b.fill(t)
	took := b.sweep(t)
	delete(b.want, "expired")
	return took
}

// bracket times one large sweep amid several small ones. The speed of a shared machine drifts, and a single sweep
// of a few seconds can be a fifth off.
type bracket struct {
	large *sweepBench
	small []*sweepBench
	took  []float64
}

func (b *bracket) ours(t lab.T) (took float64) {
	b.large.fill(t)
	for _, small := range b.small {
		small.fill(t)
	}
	for i, small := range b.small {
		if i == len(b.small)/2 {
			took = b.large.first(t)
		}
		b.took = append(b.took, small.first(t))
	}
	for _, spare := range b.small[1:] {
		spare.server.Stop()
	}
	return took
}

func (b *bracket) peer(lab.T) float64 { return median(b.took) }

// ready is for a row that is run without the one before it.
func (b *sweepBench) ready(t lab.T) {
	if b.server == nil {
		b.first(t)
	}
}

func (b *sweepBench) again(t lab.T) float64 {
	b.ready(t)
	return b.sweep(t)
}

func (b *sweepBench) revoke(t lab.T) float64 {
	b.ready(t)
	return b.sweep(t, "--revoke-orphans")
}

// distrust and read involve no tokenjoin, and show how the server's own cost grows.
func (b *sweepBench) distrust(t lab.T) float64 {
	b.ready(t)
	pair := lab.NewKeyPair(t, time.Now().Add(-time.Hour))
	b.server.Trust(t, pair)
	path, began := "/1.0/certificates/"+pair.Fingerprint(t), time.Now()
	b.server.Call(t, http.MethodDelete, path, nil, nil)
	return milliseconds(time.Since(began))
}

func (b *sweepBench) read(t lab.T) float64 {
	b.ready(t)
	began := time.Now()
	b.pending.Record(t)
	return milliseconds(time.Since(began))
}

// sweepTokens has no instances. Half of the tokens are past their TTL.
func sweepTokens(joins int) sample {
	return func(t lab.T) float64 {
		b := &sweepBench{server: lab.StartServer(t, lab.LXD)}
		b.operator = b.server.NewOperator(t)
		for i := range joins {
			ttl := "2h"
			if i < joins/2 {
				ttl = "1s"
			}
			lab.Exec(t, b.operator.Command("mint", "lxd", "--name", lab.UniqueName("client"), "--ttl", ttl)).
				Expect(t, 0)
		}
		time.Sleep(time.Second)
		b.want = map[string]int{"expired": joins / 2, "pending": joins - joins/2}
		return b.sweep(t)
	}
}

func (b *sweepBench) sweep(t lab.T, flags ...string) float64 {
	result := lab.Exec(t, b.operator.Command(append([]string{"sweep", "lxd", "--json"}, flags...)...)).Expect(t, 0)
	var report struct{ Joins []struct{ State string } }
	lab.Must(t, json.Unmarshal([]byte(result.Stdout), &report))
	got := map[string]int{}
	for _, j := range report.Joins {
		got[j.State]++
	}
	if !maps.Equal(got, b.want) {
		t.Fatalf("the sweep found %v, want %v", got, b.want)
	}
	return milliseconds(result.Elapsed)
}
