package sim

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func play(t *testing.T, s schedule, m mutation) (r result) {
	synctest.Test(t, func(*testing.T) { r = simulate(s, m) })
	return r
}

// replayable is the schedule with just the faults that struck.
func (r result) replayable(s schedule) schedule {
	return schedule{scenario: s.scenario, seed: s.seed, faults: r.fired}
}

func (r result) describe(s schedule) string {
	var b strings.Builder
	for i, ending := range r.endings {
		fmt.Fprintf(&b, "\n  run %d:", i+1)
		if i < len(r.told) {
			fmt.Fprintf(&b, " %s;", r.told[i])
		}
		for _, fault := range r.fired {
			if fault.run == i+1 {
				fmt.Fprintf(&b, " %s at %v;", fault.kind, fault.op)
			}
		}
		fmt.Fprintf(&b, " ended: %s", ending)
	}
	return fmt.Sprintf("%v%s\n  go test ./test/sim -v -run Replay -schedule '%v'", r.violation, &b, r.replayable(s))
}

// following yields s with each fault that can strike its next run, given how it went without.
func following(s schedule, r result, wanted func(injection) bool) iter.Seq[schedule] {
	return func(yield func(schedule) bool) {
		run := s.runs() + 1
		if len(r.traces) < run {
			return
		}
		for _, o := range sorted(r.traces[run-1]) {
			for _, kind := range s.scenario.kinds(o) {
				if fault := (injection{run, kind, o}); wanted(fault) && !yield(s.with(fault)) {
					return
				}
			}
		}
	}
}

func anyFault(injection) bool { return true }

// pivotal picks the operations between which what a crash leaves can differ in more than a temporary file.
func pivotal(o op) bool {
	verbs := []string{"fsync", "rename", "unlink", "mkdir", "send", "receive", "activate", "exit"}
	return slices.Contains(verbs, o.verb)
}

var digits = regexp.MustCompile(`\d`)

// explorer plays schedules and keeps count.
type explorer struct {
	*testing.T
	dice *rand.Rand
	// seen tells schedules apart by their faults alone. A different seed does not make a new one.
	seen                   map[string]bool
	phases, targets, kinds map[string]int
	told                   map[string]int
	failures               map[string]bool
	runs, lost             int
}

func newExplorer(t *testing.T, seed uint64) *explorer {
	return &explorer{
		T: t, dice: rand.New(rand.NewPCG(seed, 0)), seen: map[string]bool{}, failures: map[string]bool{},
		phases: map[string]int{}, targets: map[string]int{}, kinds: map[string]int{}, told: map[string]int{},
	}
}

func (e *explorer) newSchedule(s *scenario) schedule {
	return schedule{scenario: s, seed: e.dice.Uint64N(1e6)}
}

func (e *explorer) play(phase string, s schedule) result {
	r := play(e.T, s, mutation{})
	if r.violation != nil {
		// One of each kind is enough to read.
		key := fmt.Sprintf("%s %.70s", s.scenario.name(), digits.ReplaceAllString(r.violation.Error(), ""))
		if !e.failures[key] {
			e.failures[key] = true
			e.Error(r.describe(s))
		}
	} else if s.chaos == 0 && len(r.fired) != len(s.faults) {
		e.Fatalf("only %v struck in '%v', so a run does not repeat itself", r.fired, s)
	}
	if key := fmt.Sprint(s.scenario.name(), r.fired); len(r.fired) > 0 && !e.seen[key] {
		e.seen[key] = true
		e.phases[phase]++
		e.targets[s.scenario.protocol.name]++
		e.runs += len(r.traces)
		for _, fault := range r.fired {
			e.kinds[string(fault.kind)]++
		}
		if r.lost {
			e.lost++
		}
	}
	return r
}

// singles injects each wanted fault at each operation of the first run.
func (e *explorer) singles(s *scenario, wanted func(injection) bool) {
	base := e.newSchedule(s)
	for single := range following(base, e.play("", base), wanted) {
		e.play("one fault", single)
	}
}

// pairs follows each crash or network fault with another fault at each pivotal point of the rerun, in one
// case out of every so many.
func (e *explorer) pairs(s *scenario, every int) {
	base := e.newSchedule(s)
	base.seed &^= 1 // a run that waits would itself recover from the network
	firsts := func(i injection) bool {
		return pivotal(i.op) && i.kind != scramble && i.kind != stop &&
			(i.op.verb == "send" || i.kind == kill || i.kind == cut)
	}
	seconds := func(i injection) bool {
		return pivotal(i.op) && (i.op.verb == "send" || i.kind == kill || i.kind == scramble || i.kind == ioError) &&
			e.dice.IntN(every) == 0
	}
	for single := range following(base, e.play("", base), firsts) {
		for pair := range following(single, e.play("one fault", single), seconds) {
			e.play("two faults", pair)
		}
	}
}

// longer plays seeded schedules until there are n distinct ones in all. Few are for a real target.
func (e *explorer) longer(n int) {
	for len(e.seen) < n {
		s := e.newSchedule(scenarios[e.dice.IntN(len(scenarios))])
		if s.chaos = 2 + e.dice.IntN(4); !s.scenario.real || e.dice.IntN(40) == 0 {
			e.play("seeded", s)
		}
	}
}

func (e *explorer) summary() string {
	list := func(counts map[string]int) string {
		var items []string
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			items = append(items, fmt.Sprintf("%s %d", name, counts[name]))
		}
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%d distinct schedules (%s) in %d runs\ntargets: %s\nfaults: %s\n"+
		"answers lost in their window, and reported: %d\nkinds of violation: %d",
		len(e.seen), list(e.phases), e.runs, list(e.targets), list(e.kinds), e.lost, len(e.failures))
}
