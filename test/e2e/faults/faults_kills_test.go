//go:build lab

package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

var killSeed = flag.Uint64("faults.seed", 1, "the seed of the times at which TestFaults kills joins")

// A landing is how far a join had come when it was to be killed.
type landing int

const (
	beforeIntent landing = iota
	inDoubt
	afterAnswer
	tooLate // the run had ended, so this is no kill
)

// landingOf reads the journal that a killed run has left.
func landingOf(t *testing.T, a e2e.Attempt) landing {
	path := filepath.Join(a.State, "default.json")
	if !e2e.Exists(path) {
		return beforeIntent
	}
	if record := e2e.ReadJSON[struct{ Record journal.Record }](t, path).Record; !record.Granted() {
		return inDoubt
	}
	return afterAnswer
}

type killTally struct {
	// first counts each join's first kill. A later one finds the journal as the first has left it.
	first         [tooLate + 1]int
	further, lost int
}

func (k *killTally) killed() int {
	return k.first[beforeIntent] + k.first[inDoubt] + k.first[afterAnswer]
}

// spread reports whether each part of the join has had at least a fiftieth of the kills.
func (k *killTally) spread() bool { return slices.Min(k.first[:tooLate])*50 >= max(k.killed(), 1) }

func (k *killTally) String() string {
	return fmt.Sprintf(
		"%d joins killed: %d before the intent, %d in doubt, %d after the answer; %d more kills in reruns; "+
			"%d too late; %d joined, %d answers lost in the window", k.killed(), k.first[beforeIntent],
		k.first[inDoubt],
		k.first[afterAnswer], k.further, k.first[tooLate], k.killed()-k.lost, k.lost)
}

func (f faults) killedAtRandom(t *testing.T) {
	killedJoins, random := lab.Size(20, 1000), rand.New(rand.NewPCG(*killSeed, 0))
	var (
		tally   killTally
		lengths []time.Duration
		length  time.Duration
	)
	report := func() {
		t.Logf("%s, seed %d, a join takes %v: %v", t.Name(), *killSeed, length.Round(time.Millisecond/10), &tally)
	}
	defer report()
	// A few kills can miss a short part of the join by chance, so it goes on until they have not.
	for round := 0; tally.killed() < killedJoins || !tally.spread(); round++ {
		if round > 3*killedJoins+300 {
			t.Fatal("the kills are not spread across the join")
		}
		// The length follows the load on the machine.
		for len(lengths) < 3+round/20 {
			a := f.Attempt(t, f.server.Address())
			clean := a.Join(t)
			f.wantOutcome(t, a, clean, false)
			lengths = append(lengths, clean.Elapsed)
		}
		length = slices.Sorted(slices.Values(lengths[len(lengths)-3:]))[1]
		delays := make([]time.Duration, max(1, random.IntN(8)-3)) // three joins in eight get from two to four
		for i := range delays {
			delays[i] = time.Duration(random.Float64() * float64(length))
		}
		f.killAndRerun(t, delays, &tally)
		if round%250 == 249 {
			report()
		}
	}
}

// killAndRerun kills one run after each of the delays, and lets the next finish.
func (f faults) killAndRerun(t *testing.T, delays []time.Duration, tally *killTally) {
	a := f.Attempt(t, f.server.Address())
	defer os.RemoveAll(a.Dir)
	var last lab.Result
	landed := tooLate
	for i, delay := range delays {
		if last = killAfter(t, a, delay); last.Exit >= 0 {
			if i == 0 {
				tally.first[tooLate]++
			}
			break
		}
		a.WantNoSecret(t, last)
		if landed = landingOf(t, a); i == 0 {
			tally.first[landed]++
		} else {
			tally.further++
		}
	}
	if last.Exit < 0 {
		last = a.Join(t)
	}
	last.Command += fmt.Sprintf(" (with kills due after %v)", delays)
	if f.wantOutcome(t, a, last, landed == inDoubt) {
		tally.lost++
	}
}

func killAfter(t *testing.T, a e2e.Attempt, delay time.Duration) lab.Result {
	cmd := a.JoinCommand()
	due := time.Now().Add(delay)
	run := lab.Start(t, cmd)
	// time.Sleep would round to a millisecond, which is a good part of a join.
	for left := time.Until(due); left > 0; left = time.Until(due) {
		pause := unix.NsecToTimespec(int64(left))
		_ = unix.Nanosleep(&pause, nil) // A signal may cut it short.
	}
	run.Kill()
	return run.Wait(t)
}
