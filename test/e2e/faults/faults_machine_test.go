//go:build lab

package faults_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func (f faults) diskFails(t *testing.T) {
	points := f.points(func(lab.Step) bool { return true })
	for _, fault := range []struct {
		name, cause string
		inject      func(lab.T, string) func()
		mayLose     func(steps []lab.Step, state string) bool
	}{
		// The room for the answer is held until that has come.
		{"full", "space", lab.Fill, e2e.EndedInWindow},
		{"read-only", "read-only", lab.MakeReadOnly,
			func(steps []lab.Step, _ string) bool { return !answerSaved(steps) }},
	} {
		t.Run(fault.name, func(t *testing.T) {
			failed, lost := 0, 0
			for n, at := range points {
				a := f.attemptOnSmallDisk(t)
				repair, mayLose := func() {}, false
				hit := lab.Trace{After: at.then(func(steps []lab.Step) {
					repair, mayLose = fault.inject(t, a.Dir), fault.mayLose(steps, a.State)
				})}.Run(t, a.JoinCommand(e2e.Once)).Result
				repair()
				hit.Command += fmt.Sprintf(" (the disk failed at point %d)", n)
				if hit.Exit != 0 {
					failed++
					wantDiskFailure(t, a, hit, fault.cause)
				}
				installed := e2e.Tree(t, a.Out)
				rerun := a.Join(t)
				rerun.Command += " after " + hit.String()
				if f.wantOutcome(t, a, rerun, mayLose && hit.Exit != 0) {
					lost++
				}
				if hit.Exit == 0 && !maps.Equal(installed, e2e.Tree(t, a.Out)) {
					t.Errorf("the credentials were not complete after %v", hit)
				}
			}
			t.Logf("%s: %d points, %d failed runs, %d answers lost in the window", t.Name(), len(points), failed, lost)
			if failed == 0 {
				t.Error("no run met the fault")
			}
		})
	}
}

func (f faults) diskComesBack(t *testing.T) {
	a := f.attemptOnSmallDisk(t)
	cmd := a.JoinCommand()
	running, ended := context.WithCancel(t.Context())
	defer ended()
	result := lab.Trace{After: point(tokenSent).then(func([]lab.Step) {
		repair := lab.MakeReadOnly(t, a.Dir)
		go func() {
			defer repair()
			for retry.Sleep(running, 20*time.Millisecond) {
				if said, _ := os.ReadFile(cmd.Stderr.(*os.File).Name()); bytes.Contains(said, []byte(answerHeld)) {
					return
				}
			}
		}()
	})}.Run(t, cmd).Result
	if !strings.Contains(result.Stderr, answerHeld) {
		t.Errorf("want a wait for the disk, got %v", result)
	}
	f.wantOutcome(t, a, result, false)
}

const answerHeld = "the server's answer is not saved"

// attemptOnSmallDisk keeps the token, the journal and the credentials on one disk.
func (f faults) attemptOnSmallDisk(t *testing.T) e2e.Attempt {
	m, k := lab.NewMachine(t), f.server.Mint(t, f.server.Address())
	lab.SmallDisk(t, m.Dir)
	lab.Must(t, os.Mkdir(m.Home, 0o755))
	return e2e.Attempt{Machine: m, Ticket: k, Present: e2e.ByFile(t, m, k.Text())}
}

func wantDiskFailure(t *testing.T, a e2e.Attempt, result lab.Result, cause string) {
	t.Helper()
	exit := e2e.ExitLocal
	if result.Exit == e2e.ExitPending {
		exit = e2e.ExitPending
	}
	e2e.WantFailure(t, result, exit, cause, a.Dir)
	a.WantNoSecret(t, result)
	if !a.Present() {
		a.Use(t, a.Out)
	}
}

func (f faults) clockIsWrong(t *testing.T) {
	for name, skew := range map[string]func() time.Duration{
		"a day ahead":  func() time.Duration { return 24 * time.Hour },
		"a day behind": func() time.Duration { return -24 * time.Hour },
		"1970":         func() time.Duration { return time.Until(time.Unix(1, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			a := f.Attempt(t, f.server.Address())
			wrong := lab.Trace{Skew: skew()}
			a.WantJoined(t, wrong.Run(t, a.JoinCommand()).Result)
			wrong.Run(t, a.Command("status", "--state-dir", a.State, "--verify", "--timeout=1m")).Expect(t, 0)
			for _, clock := range []lab.Trace{wrong, {}} {
				if again := clock.Run(t, a.JoinCommand()); again.Exit != 0 || again.Count("connect") != 0 {
					t.Errorf("want the next boot to stay joined and offline, got %v", again.Result)
				}
			}
			f.wantOutcome(t, a, a.Join(t), false)

			// The clock is set between a run that has saved its intent and the rerun.
			a = f.Attempt(t, f.server.Address())
			cmd := a.JoinCommand()
			wrong.After = point(intentSaved).then(func([]lab.Step) { lab.Must(t, cmd.Process.Kill()) })
			wrong.Run(t, cmd).Expect(t, -1)
			f.wantOutcome(t, a, a.Join(t), false)
		})
	}
}
