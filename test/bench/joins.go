package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// manyJoinsScenarios shows whether the timer's run grows faster than the number of joins on a machine.
func manyJoinsScenarios() []scenario {
	var start sync.Once
	var vault *lab.Vault
	idleRenew := func(joins int) sample {
		var m *lab.Machine
		return func(t lab.T) float64 {
			start.Do(func() { vault = lab.StartVault(t, lab.VaultOptions{}) })
			if m == nil {
				m = withJoins(t, vault, joins)
			}
			return wallTime(t,
				m.Command("renew", "--due-only", "--state-dir", m.State,
					"--config", filepath.Join(m.Dir, "config.yaml")))
		}
	}
	return []scenario{{
		name: "renew-idle", unit: "ms", ours: idleRenew(200), peer: idleRenew(25), goal: 8,
		peerName: "the same with 25 joins, not 200",
	}}
}

// withJoins returns a machine that has made so many joins, each of which renders a file.
func withJoins(t lab.T, vault *lab.Vault, joins int) *lab.Machine {
	m := lab.NewMachine(t)
	var config strings.Builder
	config.WriteString("joins:\n")
	for i := range joins {
		dir := filepath.Join(m.Dir, fmt.Sprint(i))
		token := lab.WriteFile(t, dir+".token", vault.Mint(t, "--policy", "web"))
		fmt.Fprintf(&config, "  join%d: {source: {file: %q}, out: %q, files: [{path: %q, template: '{{.token}}'}]}\n",
			i, token, dir, dir+".rendered")
	}
	path := lab.WriteFile(t, filepath.Join(m.Dir, "config.yaml"), config.String())
	lab.Exec(t, m.Command("join", "--state-dir", m.State, "--config", path)).Expect(t, 0)
	return m
}
