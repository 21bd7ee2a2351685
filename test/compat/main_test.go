//go:build lab

// Package compat_test holds today's tokenjoin to what the released one did, and to what it stored.
//
// A scenario is first played by the released programs alone. It is then played with today's programs in some of the
// roles, and everything that was observed the first time must be observed again. The package sees only what a user
// sees, and imports none of the product's code.
package compat_test

import (
	_ "embed"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.MainWithTofu(m) }

//go:embed released-commit
var releasedCommit string

// releasedProgram returns the path of a program that scripts/setup-release.sh has built.
func releasedProgram(t *testing.T, name string) string {
	t.Helper()
	path := filepath.Join(lab.Unpacked(t, "release"), strings.TrimSpace(releasedCommit), name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v: run scripts/setup-lab.sh release", err)
	}
	return path
}

type version int

const (
	released version = iota
	current
)

// command returns this version of tokenjoin, in a machine's environment.
func (v version) command(t *testing.T, m *lab.Machine, args ...string) *exec.Cmd {
	cmd := m.Command(args...)
	if v == released {
		cmd.Path = releasedProgram(t, "tokenjoin")
		cmd.Args[0] = cmd.Path
	}
	return cmd
}

// versions says which tokenjoin plays each role. A role that is left out is the released one's.
type versions struct {
	title      string
	mint, join version
	// guest and operator run what follows the mint and the join.
	guest, operator version
}

var (
	allReleased = versions{title: "released"}
	upgraded    = versions{title: "upgraded after the join", guest: current, operator: current}
	newGuest    = versions{title: "old mint, new guest", join: current, guest: current}
	oldGuest    = versions{title: "new mint, old guest", mint: current, operator: current}
	allCurrent  = versions{"current", current, current, current, current}
)

// trial is one playing of a scenario.
type trial struct {
	versions
	t        *testing.T
	observed []observation
	// aliases are pairs of a text that is particular to this trial, and what stands for it in a comparison.
	aliases []string
}

type observation struct {
	label string
	value any
}

// compare plays a scenario with the released programs, and then with each of the other versions.
func compare(t *testing.T, scenario func(*trial), others ...versions) {
	t.Helper()
	began := time.Now()
	play := func(t *testing.T, v versions) []observation {
		tr := &trial{versions: v, t: t}
		scenario(tr)
		return tr.normalized()
	}
	var want []observation
	if !t.Run(allReleased.title, func(t *testing.T) { want = play(t, allReleased) }) {
		return
	}
	if len(want) == 0 {
		t.Fatal("the scenario observes nothing, or -run has left out its first part")
	}
	for _, v := range others {
		t.Run(v.title, func(t *testing.T) {
			got := play(t, v)
			for _, difference := range differences(want, got, time.Since(began)) {
				t.Error(difference)
			}
		})
	}
}

func (tr *trial) observe(label string, value any) {
	tr.observed = append(tr.observed, observation{label, value})
}

// run runs a command that was given --json, and observes its exit code and what it prints.
func (tr *trial) run(label string, cmd *exec.Cmd) lab.Result {
	tr.t.Helper()
	return tr.observeResult(label, lab.Exec(tr.t, cmd))
}

func (tr *trial) observeResult(label string, result lab.Result) lab.Result {
	tr.t.Helper()
	tr.observe(label, map[string]any{"exit": result.Exit, "stdout": decode[any](tr.t, result)})
	return result
}

func decode[V any](t *testing.T, result lab.Result) (value V) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("stdout is not the JSON that was expected: %v\n%v", err, result)
	}
	return value
}

func (tr *trial) alias(text, standIn string) string {
	tr.aliases = append(tr.aliases, text, standIn)
	return text
}

// uniqueName returns a name that no other trial uses, and that is not the start of another.
func (tr *trial) uniqueName(role string) string {
	return tr.alias(lab.UniqueName(role)+"x", "$"+strings.ToUpper(role))
}

// normalized returns the observations as plain JSON values, with the aliases applied.
func (tr *trial) normalized() (observed []observation) {
	replacer := strings.NewReplacer(tr.aliases...)
	for _, o := range tr.observed {
		encoded, err := json.Marshal(o.value)
		lab.Must(tr.t, err)
		var value any
		lab.Must(tr.t, json.Unmarshal([]byte(replacer.Replace(string(encoded))), &value))
		observed = append(observed, observation{o.label, value})
	}
	return observed
}
