//go:build lab

package faults_test

import (
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A fragile target has a server of its own, which a test may crash or cut off. Its tickets are revocable.
type fragile interface {
	e2e.Target
	crash()
	// revive starts the server on its old data, and waits until it serves.
	revive(t *testing.T)
}

// A revocable ticket can take what it yielded off the server, which would otherwise slow down as a test goes on.
type revocable interface {
	Revoke(t *testing.T)
}

// A forgetful target's server loses its unspent tokens when it restarts.
type forgetful interface {
	forgetsTokens()
}

// faults holds one target to its guarantees while the machine, the network or the server fails.
type faults struct {
	e2e.Contract
	server fragile
	// steps are those of a join that nothing disturbs, and files the names of what it leaves.
	steps []lab.Step
	files []string
}

func TestFaults(t *testing.T) {
	// Not t.Parallel, which would let only a few of them wait for their servers at one time.
	var targets sync.WaitGroup
	defer targets.Wait()
	for name, start := range fragileTargets {
		targets.Go(func() {
			t.Run(name, func(t *testing.T) {
				f := newFaults(t, start(t))
				t.Run("kills", f.killedAtRandom)
				t.Run("disk", f.diskFails)
				if _, ok := f.server.(e2e.Windowed); ok {
					t.Run("disk comes back", f.diskComesBack)
				}
				t.Run("clock", f.clockIsWrong)
				t.Run("outage", f.serverGoesAway)
			})
		})
	}
}

func newFaults(t *testing.T, server fragile) faults {
	f := faults{Contract: e2e.Contract{Target: server, Deliver: e2e.ByFile}, server: server}
	a := f.Attempt(t, server.Address())
	run := lab.Trace{}.Run(t, a.JoinCommand())
	a.WantJoined(t, run.Result)
	f.steps, f.files = run.Steps, filesLeft(t, a)
	return f
}

func filesLeft(t *testing.T, a e2e.Attempt) (names []string) {
	for _, path := range slices.Sorted(maps.Keys(e2e.Tree(t, a.State, a.Out))) {
		names = append(names, filepath.Base(path))
	}
	return names
}

// wantOutcome judges the last run of a join, and then revokes it. Only where mayLose is set can a windowed
// target's answer be lost.
func (f faults) wantOutcome(t *testing.T, a e2e.Attempt, last lab.Result, mayLose bool) (lost bool) {
	t.Helper()
	if lost = mayLose && f.LostInWindow(t, a, last); !lost {
		a.WantJoined(t, last)
		if files := filesLeft(t, a); !slices.Equal(files, f.files) {
			t.Fatalf("want the files %v, got %v after %v", f.files, files, last)
		}
	}
	a.Ticket.(revocable).Revoke(t)
	return lost
}
