package sim

import (
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var errDead = errors.New("the process is dead")

// patience is how often a run may make one change or request before it is told to stop. Left to its timeout, it would
// make as many tries as the jitter of its pauses allowed.
const patience = 32

// randomInName is the fingerprint of a new key, in the name of a file that the LXD target sets aside.
var randomInName = regexp.MustCompile(`\.[0-9a-f]{12}\.`)

// process is one run of tokenjoin. Once it is dead every call fails and has no effect, so that its goroutines
// can unwind.
type process struct {
	schedule
	run    int
	cancel func()

	mu     sync.Mutex
	counts map[op]int
	trace  []op
	fired  []injection

	dead, readOnly, full bool
	// outage is the kind of power cut that ended the run, if one did.
	outage kind
	// roomTaken is set when the disk fills after an answer has come, and so after the room held for it was let go.
	answered, roomTaken bool
	// ioErrors counts the calls that were failed one by one.
	ioErrors int
}

// step notes an operation, and returns the fault that strikes it, if any. The caller holds the mutex.
func (p *process) step(verb, object string) kind {
	if p.dead {
		return ""
	}
	if strings.Contains(object, ".revoked-by-") {
		object = randomInName.ReplaceAllString(object, ".KEY.")
	}
	o := op{verb: verb, object: object}
	p.counts[o]++
	o.nth = p.counts[o]
	p.trace = append(p.trace, o)
	if o.nth == patience && !looks(verb) {
		p.cancel()
	}
	fault := p.faultAt(o)
	switch fault {
	case "":
		return ""
	case cut, scramble:
		p.outage = fault
		fallthrough
	case kill, stray:
		p.dead = true
		fallthrough
	case stop:
		p.cancel()
	case readOnly:
		p.readOnly = true
	case fullDisk:
		p.full, p.roomTaken = true, p.roomTaken || p.answered && !p.full
	case ioError:
		p.ioErrors++
	}
	p.fired = append(p.fired, injection{p.run, fault, o})
	return fault
}

// reach is step for a caller that does not hold the mutex.
func (p *process) reach(verb, object string) (fault kind, alive bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fault = p.step(verb, object)
	return fault, !p.dead
}

func (p *process) faultAt(o op) kind {
	if i := slices.IndexFunc(p.faults, func(f injection) bool { return f.run == p.run && f.op == o }); i >= 0 {
		return p.faults[i].kind
	}
	if p.run > p.chaos {
		return ""
	}
	// In a whole life, one run in three has no fault.
	if p.scenario.story == wholeLife && rand.NewPCG(p.seed, uint64(p.run)).Uint64()%3 == 0 {
		return ""
	}
	// Each operation has dice of its own, so that the order in which they are rolled does not matter.
	h := fnv.New64a()
	_, _ = h.Write([]byte(o.verb + o.object))
	roll := rand.NewPCG(p.seed+uint64(p.run<<16+o.nth), h.Sum64()).Uint64()
	odds := uint64(32)
	switch {
	case looks(o.verb):
		odds = 512
	case o.verb == "send", o.verb == "exit":
		odds = 4
	}
	// The last run has a fault in any case. The faults that struck then tell how many runs there were.
	if last := p.run == p.chaos && o.verb == "exit" && len(p.fired) == 0; roll%odds != 0 && !last {
		return ""
	}
	kinds := p.scenario.kinds(o)
	return kinds[roll/odds%uint64(len(kinds))]
}
