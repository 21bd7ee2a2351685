package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Paths from the top of the repository, where `make bench` runs.
const (
	joinUnit     = "packaging/systemd/tokenjoin.service"
	emptyProgram = "bin/empty"
)

// bootScenarios time the unit's own command line, with every folder at its default.
func bootScenarios() []scenario {
	const peer = "an empty static Go program"
	var empty string
	runEmpty := func(t lab.T) float64 {
		if empty == "" {
			// It is copied as the lab copies tokenjoin, so that both come from the same disk and cache.
			empty = filepath.Join(lab.Dir(t), "empty")
			lab.Must(t, os.WriteFile(empty, []byte(lab.ReadFile(t, emptyProgram)), 0o755))
		}
		return wallTime(t, exec.Command(empty))
	}
	return []scenario{
		{name: "boot-no-token", unit: "ms", ours: boot(func(lab.T, *lab.Machine) {}, "no token"), peer: runEmpty, peerName: peer, goal: 5},
		{name: "boot-joined", unit: "ms", ours: boot(firstBoot, "default: already joined (lxd)"), peer: runEmpty, peerName: peer, goal: 5},
	}
}

// boot sets a machine up once, and proves that its unit then connects nowhere and writes nothing.
func boot(setUp func(lab.T, *lab.Machine), status string) sample {
	var m *lab.Machine
	return func(t lab.T) float64 {
		if m == nil {
			lab.Must(t, os.RemoveAll(journal.DefaultDir))
			m = lab.NewMachine(t)
			setUp(t, m)
			systemd := m.Supervise(t)
			run := lab.Trace{}.Run(t, m.UnitCommand(t, joinUnit))
			run.Expect(t, 0)
			heard := systemd.Heard(t)
			if !slices.Equal(heard, []string{"STATUS=" + status, "READY=1"}) || len(run.Steps) != run.Count("send") || run.Count("send") > len(heard) {
				t.Fatalf("want only a word to systemd, and it heard %q from the steps %v of %v", heard, run.Steps, run.Result)
			}
		}
		return wallTime(t, m.UnitCommand(t, joinUnit))
	}
}

// firstBoot leaves the server running, so that a connection would succeed if one were tried.
func firstBoot(t lab.T, m *lab.Machine) {
	lab.WriteFile(t, "/etc/tokenjoin/token", lab.StartServer(t, lab.LXD).Mint(t).Text())
	run := lab.Trace{}.Run(t, m.UnitCommand(t, joinUnit))
	if run.Expect(t, 0); run.Count("connect") == 0 {
		t.Fatalf("the trace missed the connection of %v", run.Result)
	}
}
