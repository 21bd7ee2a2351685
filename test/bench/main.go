// Bench times tokenjoin beside the stock way of doing the same job, on the same server in the same run.
// It exits 1 when a goal is missed.
//
//	bench [-rounds N] [SCENARIO...]
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A sample sets up one round, unmeasured, and returns what it then measured.
type sample func(t lab.T) float64

// A scenario compares two samples by the ratio of their medians.
type scenario struct {
	name, unit string
	peerName   string
	ours, peer sample
	goal       float64 // the highest ratio that passes; 0 for a row that is only for reference
	rounds     int     // a fixed number of rounds, where each takes very long to set up
	peerRounds int     // fewer rounds, for a peer that takes very long
}

func main() {
	rounds := flag.Int("rounds", 31, "samples of each side")
	flag.Parse()
	lab.Run(func(t lab.T) {
		if *rounds < 1 {
			t.Fatalf("-rounds must be at least 1")
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "scenario\ttokenjoin\tpeer\tratio\tgoal\t\tpeer is")
		var missed []string
		for _, s := range choose(t, slices.Concat(lxdScenarios(), consulScenarios(), vaultScenarios(), bootScenarios(), operatorScenarios()), flag.Args()) {
			fmt.Fprintln(os.Stderr, "measuring", s.name)
			ours, peer := s.measure(t, cmp.Or(s.rounds, *rounds))
			goal, verdict := "", ""
			if s.goal > 0 {
				goal, verdict = fmt.Sprintf("%.2fx", s.goal), "met"
				if ours/peer > s.goal {
					verdict, missed = "MISSED", append(missed, s.name)
				}
			}
			fmt.Fprintf(table, "%s\t%.1f %s\t%.1f %[3]s\t%.3[5]fx\t%s\t%s\t%s\n", s.name, ours, s.unit, peer, ours/peer, goal, verdict, s.peerName)
		}
		lab.Must(t, table.Flush())
		fmt.Printf("Medians of %d interleaved rounds (fewer for the slowest rows), on disk under /var/tmp with every fsync on.\n", *rounds)
		if len(missed) > 0 {
			t.Fatalf("goals missed: %v", missed)
		}
	})
}

func choose(t lab.T, all []scenario, names []string) (chosen []scenario) {
	if len(names) == 0 {
		return all
	}
	var known []string
	for _, s := range all {
		known = append(known, s.name)
	}
	for _, name := range names {
		i := slices.Index(known, name)
		if i < 0 {
			t.Fatalf("no scenario %q; choose from %v", name, known)
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

func (s scenario) measure(t lab.T, rounds int) (ours, peer float64) {
	var ourSamples, peerSamples []float64
	sides := []func(){
		func() { ourSamples = append(ourSamples, s.ours(t)) },
		func() {
			if s.peerRounds == 0 || len(peerSamples) < s.peerRounds {
				peerSamples = append(peerSamples, s.peer(t))
			}
		},
	}
	for range rounds {
		sides[0]()
		sides[1]()
		// Whoever goes second meets a server that is still tidying up.
		slices.Reverse(sides)
	}
	return median(ourSamples), median(peerSamples)
}

func median(samples []float64) float64 {
	slices.Sort(samples)
	return (samples[len(samples)/2] + samples[(len(samples)-1)/2]) / 2
}

// A meter runs a command that must succeed, and measures it.
type meter func(lab.T, *exec.Cmd) float64

func wallTime(t lab.T, cmd *exec.Cmd) float64 {
	return milliseconds(lab.Exec(t, cmd).Expect(t, 0).Elapsed)
}

func peakMemory(t lab.T, cmd *exec.Cmd) float64 {
	run := lab.Trace{}.Run(t, cmd)
	run.Expect(t, 0)
	if run.PeakRSS == 0 {
		t.Fatalf("no peak memory was read from %v", run.Result)
	}
	return float64(run.PeakRSS) / 1024
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
