//go:build lab

package compat_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// moments names those of a run's steps after which a kill leaves a state of its own on disk. The released program
// saves its journal by writing a temporary file and renaming it.
func (m *machine) moments(verb string, steps []lab.Step) (names []string) {
	temporary, saves, installing := filepath.Join(m.State, ".default.json.tokenjoin"), 0, false
	for _, step := range steps {
		switch {
		case step.Call == "create" && step.Path == temporary && (saves == 1 || saves == 2):
			// The server has acted, and the journal does not say so.
			names = append(names, fmt.Sprintf("before save %d", saves+1))
		case step.Call == "write" && step.Path == temporary && saves == 1 && verb == "join":
			// The temporary file is now the only copy of the server's answer.
			names = append(names, "during save 2")
		case step.From == temporary:
			saves++
			names = append(names, fmt.Sprintf("after save %d", saves))
		case (step.Call == "rename" || step.Call == "unlink") && filepath.Dir(step.Path) == m.Out && !installing:
			installing = true
			names = append(names, "among the files")
		}
	}
	return names
}

// interrupt kills a command of the released program at each moment, and lets the guest's program carry on.
// prepare returns the credentials that the machine had before.
func interrupt(t *testing.T, kind string, args []string, prepare func(*machine) files, carryOn func(*machine)) {
	probe := (&trial{t: t}).newMachine(kind)
	prepare(probe)
	whole := lab.Trace{}.Run(t, probe.command(released, args[0], args[1:]...))
	whole.Expect(t, 0)
	moments := probe.moments(args[0], whole.Steps)
	if len(moments) < 4 {
		t.Fatalf("found only %q in %v", moments, whole.Steps)
	}
	for _, moment := range moments[:len(moments)-1] { // After the last, the command has done all its work.
		t.Run(moment, func(t *testing.T) {
			compare(t, func(tr *trial) {
				m := tr.newMachine(kind)
				before := prepare(m)
				trace := lab.Trace{KillWhen: func(steps []lab.Step) bool {
					return slices.Contains(m.moments(args[0], steps), moment)
				}}
				if run := trace.Run(m.t, m.command(released, args[0], args[1:]...)); !run.Killed {
					m.t.Fatalf("it was not killed: %v", run.Result)
				}
				m.do(m.guest, "status").Expect(m.t, 0)
				carryOn(m)
				m.observeState(before)
			}, upgraded)
		})
	}
}

func minted(m *machine) files {
	m.mintWith(released)
	return nil
}

func joined(m *machine) files {
	m.mintWith(released)
	m.joinWith(released)
	return m.observeState()
}

func TestInterruptedJoin(t *testing.T) {
	t.Parallel()
	names := []string{"lxd", "consul ticket", "consul login", "vault approle", "nomad token"}
	eachKind(t, names, func(t *testing.T, kind string) {
		interrupt(t, kind, []string{"join"}, minted, func(m *machine) {
			// Vault and Nomad answer once, so an answer that was not saved is lost to either version.
			if m.do(m.guest, "join").Exit == exitRefused {
				return
			}
			m.wantWorking()
			m.observe("the hook has run", m.hookLog() != "")
		})
	})
}

func TestInterruptedRenewal(t *testing.T) {
	t.Parallel()
	eachKind(t, []string{"incus", "lxd restricted", "vault jwt again"}, func(t *testing.T, kind string) {
		interrupt(t, kind, []string{"renew", "--force"}, joined, func(m *machine) {
			m.do(m.guest, "renew").Expect(m.t, 0)
			m.wantWorking()
		})
	})
}

func TestInterruptedLeave(t *testing.T) {
	t.Parallel()
	eachKind(t, []string{"lxd", "consul login", "vault token"}, func(t *testing.T, kind string) {
		interrupt(t, kind, []string{"leave"}, joined, func(m *machine) { m.do(m.guest, "leave").Expect(m.t, 0) })
	})
}

func TestUpgradeWhileWaitingForTheAgent(t *testing.T) {
	t.Parallel()
	eachKind(t, []string{"consul auto_config", "nomad client"}, func(t *testing.T, kind string) {
		compare(t, func(tr *trial) {
			m := tr.newMachine(kind)
			m.mintWith(released)
			m.do(released, "join", "--timeout=0").Expect(m.t, exitUnreached)
			m.do(m.guest, "status").Expect(m.t, 0)
			m.joinWith(m.guest)
			m.wantWorking()
			m.observeState()
			m.stopAgent()
			m.do(m.guest, "reset").Expect(m.t, 0)
			m.observeState()
		}, upgraded)
	})
}
