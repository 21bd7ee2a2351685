package main

import (
	"net/http"
	"os"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// consulMemoryLimit is 25 MB, in MiB.
const consulMemoryLimit = 25e6 / (1 << 20)

func consulScenarios() []scenario {
	const peer = "consul kv get of a token, the CA and the gossip key, and kv delete"
	b := &consulBench{}
	return []scenario{
		{name: "consul-join", unit: "ms", ours: b.join(wallTime), peer: b.fetch, peerName: peer, goal: 0.5},
		{name: "consul-bundle", unit: "ms", ours: b.join(wallTime), peer: b.fetchBundle,
			peerName: "one consul kv get of all three, and kv delete"},
		{
			name: "consul-memory", unit: "MiB", ours: b.join(peakMemory), peer: func(lab.T) float64 {
				return consulMemoryLimit
			},
			peerName: "a limit of 25 MB", goal: 1,
		},
	}
}

type consulBench struct{ cluster *lab.Consul }

func (b *consulBench) start(t lab.T) *lab.Consul {
	if b.cluster == nil {
		b.cluster = lab.StartConsul(t, lab.ConsulOptions{})
	}
	return b.cluster
}

// The machine has an agent, so that the join pays for "consul version".
func (b *consulBench) join(measure meter) sample {
	return func(t lab.T) float64 {
		c, m := b.start(t), lab.NewMachine(t)
		program := filepath.Join(m.Dir, "bin", "consul")
		lab.Must(t, os.Mkdir(filepath.Dir(program), 0o755))
		lab.Must(t, os.Symlink(lab.ConsulProgram(t), program))
		m.GiveToken(t, c.Mint(t, lab.UniqueName("node"), "--address", c.Servers[0].HTTPS()))
		return measure(t, m.JoinCommand())
	}
}

func (b *consulBench) fetch(t lab.T) float64 {
	c := b.start(t)
	return b.fetchAndDelete(t,
		map[string]string{"token": c.Management, "ca": lab.ReadFile(t, c.CAFile), "gossip": c.GossipKey})
}

func (b *consulBench) fetchBundle(t lab.T) float64 {
	c := b.start(t)
	return b.fetchAndDelete(t, map[string]string{"bundle": c.Management + lab.ReadFile(t, c.CAFile) + c.GossipKey})
}

// fetchAndDelete times the commands alone. The peer is not charged for writing or syncing any file.
func (b *consulBench) fetchAndDelete(t lab.T, material map[string]string) (total float64) {
	prefix := lab.UniqueName("handover") + "/"
	for name, value := range material {
		b.cluster.Call(t, http.MethodPut, "/v1/kv/"+prefix+name, value, nil)
	}
	for name := range material {
		total += wallTime(t, b.cluster.AdminCommand(t, "kv", "get", prefix+name))
	}
	return total + wallTime(t, b.cluster.AdminCommand(t, "kv", "delete", "-recurse", prefix))
}
