package sim

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/file"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// mutation breaks the product from outside, to show that the simulation notices. It spares the set-up.
type mutation struct {
	kernel     func(*kernel) disk.Kernel
	target     func(target.Target) target.Target
	credential func(target.Credential) target.Credential
}

// world is one machine and one server, through the runs of one schedule.
type world struct {
	schedule
	mutation
	server
	network network
	drive   *drive
	// before is the token that the machine joined with in the set-up, and offered the one in its file.
	before, offered string
	// tokens is all that were ever offered.
	tokens []string
	serial int
	config string
	life

	// running ends with the current run.
	running   context.Context
	preparing atomic.Bool
	// issued is every set of files that the target has asked for.
	issued [][]disk.File
	// activated names the identity that the services were last restarted with.
	activated string

	result
}

// result is what came of a schedule.
type result struct {
	// fired is the faults that struck, which as a schedule of their own have the same result.
	fired []injection
	// traces and endings have the operations and the outcome of each run.
	traces  [][]op
	endings []string
	// told has the event and the command of each run of a whole life.
	told []string
	// lost is set when an answer was lost in its window, and that was reported.
	lost      bool
	violation error
}

// simulate plays a schedule, and then lets the machine recover. It must be called in a synctest bubble.
func simulate(s schedule, m mutation) result {
	if s.scenario.start == nil {
		s.scenario.start = newWorld(s.scenario)
		s.scenario.start.setUp()
	}
	w := s.scenario.start.clone()
	w.schedule, w.mutation = s, m
	switch s.scenario.story {
	case wholeLife:
		w.liveLife()
	case upgrading:
		w.upgrade()
	default:
		for run := 1; run <= s.runs() && w.violation == nil; run++ {
			_ = w.run(run, s.scenario.act(run)) // it may well fail
		}
		if w.violation == nil {
			w.recover()
		}
	}
	return w.result
}

func newWorld(s *scenario) *world {
	return &world{
		schedule: schedule{scenario: s}, drive: newDrive(), config: s.config,
		server: server{
			unspent: map[string]bool{}, flaws: map[string]event{},
			nodes: map[string]identity{}, turnedAway: map[string]bool{},
		},
		life: life{working: map[string]bool{}, serving: map[string]string{}},
	}
}

// clone copies what a set-up can have changed.
func (w *world) clone() *world {
	c := newWorld(w.scenario)
	c.drive = &drive{w.drive.root.clone(map[*node]*node{}), w.drive.nodes}
	c.unspent, c.working, c.serving = maps.Clone(w.unspent), maps.Clone(w.working), maps.Clone(w.serving)
	c.tokens, c.issued = slices.Clone(w.tokens), slices.Clone(w.issued)
	c.before, c.offered, c.serial, c.activated = w.before, w.offered, w.serial, w.activated
	c.machine, c.violation = w.machine, w.violation
	for _, id := range w.identities {
		c.identities = append(c.identities, new(*id))
	}
	return c
}

func (w *world) setUp() {
	w.drive.put(machineIDFile, "original")
	// On a first boot, what other programs have made is not on the disk yet.
	for _, folder := range []string{"/var/lib", "/srv", "/opt"} {
		w.drive.mkdir(folder)
	}
	if w.scenario.story == upgrading {
		w.store(w.scenario.stored)
		return
	}
	// A machine that can log in starts with no token.
	if w.scenario.protocol.name != loginModel.name {
		w.offer(w.scenario.protocol)
	}
	if w.scenario.story == first || w.scenario.story == wholeLife {
		return
	}
	if err := w.run(1, first); err != nil {
		w.violate(errDiverged, "in the set-up: %v", err)
	}
	w.before, w.offered = w.offered, ""
	switch w.scenario.story {
	case copied:
		w.copyMachine()
		fallthrough
	case second:
		w.offer(w.scenario.protocol)
	}
}

func (w *world) copyMachine() {
	w.machine++
	w.drive.put(machineIDFile, fmt.Sprint("copy ", w.machine))
}

// offer puts a new token in the file, in the place of any other.
func (w *world) offer(p protocol) {
	w.offered = p.token(p.name, len(w.tokens)+1)
	w.tokens, w.unspent[w.offered] = append(w.tokens, w.offered), true
	w.drive.put(tokenFile, w.offered)
}

// recover runs with no faults: once, and once more if a request was still on its way after that. An
// interrupted renewal has only the next boot to finish it.
func (w *world) recover() {
	run := w.runs() + 1
	story := w.scenario.act(run)
	if story == renewing && run > 1 {
		story = first
	}
	err := w.run(run, story)
	if len(w.network.delayed) > 0 {
		w.network.overtake(math.MaxInt32)
		err = w.run(run+1, story)
	}
	w.checkRecovered(err)
}

// run is one process, the check of all that a power cut could then leave, and the cut if there is one.
func (w *world) run(n int, story story) error {
	ctx, cancel := context.WithCancel(context.Background())
	var exit func()
	w.running, exit = context.WithCancel(context.Background())
	quiet := len(w.network.delayed) == 0
	p := &process{schedule: w.schedule, run: n, cancel: cancel, counts: make(map[op]int, 96), trace: make([]op, 0, 256)}
	k := &kernel{process: p, drive: w.drive}
	reports, err := w.command(ctx, w.engine(k), story)
	var changed bool
	for _, r := range reports {
		err, changed = cmp.Or(err, r.Err), r.Changed
	}
	_, succeeded := p.reach("exit", "tokenjoin")
	ending := fmt.Sprint(err)
	if !succeeded {
		ending = "died"
	}
	p.mu.Lock()
	p.dead = true
	p.mu.Unlock()
	cancel()
	exit()
	time.Sleep(time.Minute) // for its goroutines to end
	k.exit()

	w.traces, w.endings = append(w.traces, p.trace), append(w.endings, ending)
	w.fired = append(w.fired, p.fired...)
	w.checkTokens()
	if succeeded = succeeded && err == nil; w.scenario.lifelike() {
		w.checkLife(outcome{story, succeeded, changed, quiet && len(p.fired) == 0})
	} else if w.checkSafe(story == leaving); succeeded {
		w.checkReported(story == leaving, changed)
	}
	switch p.outage {
	case cut:
		w.drive.powerCut(nil)
	case scramble:
		w.drive.powerCut(rand.New(rand.NewPCG(w.seed, uint64(n))))
	}
	return err
}

func (w *world) engine(k *kernel) *engine.Engine {
	fs := disk.New(k)
	if w.kernel != nil {
		fs = disk.New(w.kernel(k))
	}
	var targets target.Set
	for _, p := range w.scenario.protocols() {
		t := p.target(w, k.process, fs)
		if w.target != nil {
			t = w.target(t)
		}
		targets = append(targets, watchedTarget{t, w, k.process, p.askable})
	}
	return &engine.Engine{Activator: activator{w, k.process}, Guest: &discover.Guest{
		FS:      fs,
		Journal: journal.Store{FS: fs, Dir: stateDir},
		Sources: source.Set{file.New(fs, strings.NewReader(""), tokenDir).Declare()},
		Targets: targets,
		Log:     slog.New(slog.DiscardHandler),
	}}
}

func (w *world) command(ctx context.Context, e *engine.Engine, story story) ([]report.Report, error) {
	req := engine.Request{Timeout: time.Duration(w.seed%2) * time.Hour}
	if !w.scenario.lifelike() {
		req.Out = outDir
	}
	if w.config != "" {
		req.Config = []config.Document{{Origin: "config", Data: []byte(w.config)}}
	}
	switch story {
	case renewing, onlyRenewing, timer:
		return e.Renew(ctx, req, engine.Renewing{Force: story != timer, DueOnly: story == onlyRenewing})
	case leaving, leavingLocally:
		return e.Leave(ctx, req, engine.Leaving{Local: story == leavingLocally})
	case resetting:
		_, err := e.Reset(ctx, req.Config...)
		return nil, err
	}
	return e.Join(ctx, req)
}

// sorted returns a run's operations in an order that does not depend on its goroutines.
func sorted(trace []op) []op {
	return slices.SortedFunc(slices.Values(trace), func(a, b op) int {
		return cmp.Or(cmp.Compare(a.object, b.object), cmp.Compare(a.verb, b.verb), cmp.Compare(a.nth, b.nth))
	})
}
