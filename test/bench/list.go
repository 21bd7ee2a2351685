package main

import (
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// listBench is a server on which every join has an instance and a client.
type listBench struct {
	joins    int
	server   *lab.Server
	operator *lab.Machine
}

func (b *listBench) fill(t lab.T) {
	if b.server != nil {
		return
	}
	b.server = lab.StartServer(t, lab.LXD)
	b.operator = b.server.NewOperator(t)
	// The instances come first and the clients last, since records slow the one and clients slow a mint.
	var instances []*lab.Instance
	for range b.joins {
		instances = append(instances, b.server.NewInstance(t))
	}
	for _, instance := range instances {
		lab.Exec(t, b.operator.Command("mint", "lxd", "--instance", instance.Name, "--ttl=2h",
			"--name", instance.Name, statedRights)).Expect(t, 0)
	}
	for _, instance := range instances {
		token := lab.ParseToken(t, instance.Get(t, tokenKey))
		b.server.Redeem(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)), token)
		instance.Set(t, tokenKey, "") // as its guest would
	}
}

// rows checks that a table has a word once for each join.
func (b *listBench) rows(t lab.T, result lab.Result, word string) float64 {
	if n := strings.Count(result.Expect(t, 0).Stdout, word); n != b.joins {
		t.Fatalf("the table has %q %d times, want %d", word, n, b.joins)
	}
	return milliseconds(result.Elapsed)
}

func (b *listBench) ours(t lab.T) float64 {
	b.fill(t)
	return b.rows(t, lab.Exec(t, b.operator.Command("list", "lxd")), " joined ")
}

func (b *listBench) stock(t lab.T) float64 {
	b.fill(t)
	return b.rows(t, lab.Exec(t, b.server.AdminCommand(t, "config", "trust", "list")), "| client ")
}
