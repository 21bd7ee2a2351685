// Package sim runs the real engine, journal and file handling over a simulated disk and network, in virtual
// time, and checks the guarantees after every fault.
package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// kind is a kind of fault.
type kind string

// A fault strikes just before its operation.
const (
	kill     kind = "kill"     // the process dies, and the cache lives on
	cut      kind = "cut"      // the power fails, and all that is unsynced is lost
	scramble kind = "scramble" // the power fails, and each unsynced thing is kept, lost, torn or zeroed
	stop     kind = "stop"     // the process is told to stop

	ioError    kind = "eio"
	fullDisk   kind = "enospc" // for the rest of the run, only what the process frees can be used
	readOnly   kind = "erofs"  // for the rest of the run
	shortWrite kind = "short"

	drop  kind = "drop"  // the request is lost
	mute  kind = "mute"  // the reply is lost
	twice kind = "twice" // the request arrives twice, and the client hears the second reply
	late1 kind = "late1" // the client gives up, and the request lands after one more of its requests
	late2 kind = "late2"
	slow  kind = "slow"  // the server finds the token valid, but acts only after two more requests
	stray kind = "stray" // the process dies, and its request lands after the first of the next run
)

// nameless stands in a path for a file that has no name.
const nameless = "(nameless)"

// op is the nth time in a run that a verb is applied to an object. Unlike a place in a global order, that
// does not depend on how goroutines take turns.
type op struct {
	verb, object string
	nth          int
}

func (o op) String() string { return fmt.Sprintf("%s:%s#%d", o.verb, o.object, o.nth) }

func looks(verb string) bool {
	return verb == "stat" || verb == "open" || verb == "read" || verb == "list" || verb == "lock"
}

// kinds lists the faults that can strike an operation.
func (o op) kinds() []kind {
	switch {
	case looks(o.verb): // a crash here leaves what one at the next change does
		return []kind{ioError}
	case o.verb == "send":
		return []kind{kill, cut, scramble, stop, drop, mute, twice, late1, late2, slow, stray}
	case o.verb == "receive":
		return []kind{kill, cut, scramble}
	case o.verb == "exit":
		return []kind{cut, scramble}
	case o.verb == "activate":
		return []kind{kill, cut, scramble, ioError}
	case o.verb == "write":
		return []kind{kill, cut, scramble, stop, ioError, fullDisk, readOnly, shortWrite}
	}
	return []kind{kill, cut, scramble, stop, ioError, fullDisk, readOnly}
}

// injection is one fault in one run, which counts from 1.
type injection struct {
	run  int
	kind kind
	op   op
}

func (i injection) String() string { return fmt.Sprintf("%d@%s@%v", i.run, i.kind, i.op) }

// schedule decides all that happens in one simulation.
type schedule struct {
	scenario *scenario
	// seed orders concurrent syncs and rolls the dice of a power cut. If it is odd, runs wait and retry.
	// It also draws the events and the commands of a whole life.
	seed   uint64
	faults []injection
	// chaos is a number of runs in which the seed picks faults as well.
	chaos int
	// script takes the place of the steps that the seed would draw for a whole life.
	script []step
}

func (s schedule) with(fault injection) schedule {
	s.faults = append(slices.Clip(s.faults), fault)
	return s
}

// runs is how many runs have faults.
func (s schedule) runs() int {
	runs := s.chaos
	for _, fault := range s.faults {
		runs = max(runs, fault.run)
	}
	return runs
}

func (s schedule) String() string {
	words := []string{s.scenario.name(), strconv.FormatUint(s.seed, 10)}
	for _, fault := range s.faults {
		words = append(words, fault.String())
	}
	return strings.Join(words, " ")
}

func parseSchedule(text string) (s schedule, err error) {
	var name string
	if _, err := fmt.Sscan(text, &name, &s.seed); err != nil {
		return s, fmt.Errorf("a schedule starts with a scenario and a seed: %w", err)
	}
	if s.scenario = scenarioNamed(name); s.scenario == nil {
		return s, fmt.Errorf("there is no scenario %q", name)
	}
	for _, word := range strings.Fields(text)[2:] {
		var i injection
		fields := strings.NewReplacer("@", " ", ":", " ", "#", " ").Replace(word)
		_, err := fmt.Sscan(fields, &i.run, &i.kind, &i.op.verb, &i.op.object, &i.op.nth)
		if err != nil || !slices.Contains(i.op.kinds(), i.kind) {
			return s, fmt.Errorf("%q is not RUN@FAULT@VERB:OBJECT#N, with a fault that suits the verb", word)
		}
		s.faults = append(s.faults, i)
	}
	return s, nil
}
