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
	kernel func(*kernel) disk.Kernel
	target func(target.Target) target.Target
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
	serial          int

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
	// lost is set when an answer was lost in its window, and that was reported.
	lost      bool
	violation error
}

// simulate plays a schedule, and then lets the machine recover. It must be called in a synctest bubble.
func simulate(s schedule, m mutation) result {
	if s.scenario.start == nil {
		s.scenario.start = &world{schedule: schedule{scenario: s.scenario}, server: server{unspent: map[string]bool{}}, drive: newDrive()}
		s.scenario.start.setUp()
	}
	w := s.scenario.start.clone()
	w.schedule, w.mutation = s, m
	for run := 1; run <= s.runs() && w.violation == nil; run++ {
		_ = w.run(run, s.scenario.act(run)) // it may well fail
	}
	if w.violation == nil {
		w.recover()
	}
	return w.result
}

func (w *world) clone() *world {
	c := &world{
		server: server{unspent: maps.Clone(w.unspent)},
		drive:  &drive{w.drive.root.clone(map[*node]*node{}), w.drive.nodes},
		before: w.before, offered: w.offered, serial: w.serial, issued: slices.Clone(w.issued), activated: w.activated,
	}
	for _, id := range w.identities {
		c.add(*id)
	}
	c.violation = w.violation
	return c
}

func (w *world) setUp() {
	w.drive.put("/etc/machine-id", "original")
	w.offer(1)
	// On a first boot, what other programs have made is not on the disk yet.
	for _, folder := range []string{"/var/lib", "/srv", "/opt"} {
		w.drive.mkdir(folder)
	}
	if w.scenario.story == first {
		return
	}
	if err := w.run(1, first); err != nil {
		w.violate(errDiverged, "in the set-up: %v", err)
	}
	w.before, w.offered = w.offered, ""
	switch w.scenario.story {
	case copied:
		w.drive.put("/etc/machine-id", "copy")
		fallthrough
	case second:
		w.offer(2)
	}
}

func (w *world) offer(n int) {
	w.offered = w.scenario.token(w.scenario.protocol.name, n)
	w.unspent[w.offered] = true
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
	w.checkSafe(story == leaving)
	if succeeded && err == nil {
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
	t := w.scenario.target(w, k.process, fs)
	if w.mutation.target != nil {
		t = w.mutation.target(t)
	}
	return &engine.Engine{Activator: activator{w, k.process}, Guest: &discover.Guest{
		FS:      fs,
		Journal: journal.Store{FS: fs, Dir: stateDir},
		Sources: source.Set{file.New(fs, strings.NewReader(""), tokenDir).Declare()},
		Targets: target.Set{watchedTarget{t, w, k.process}},
		Log:     slog.New(slog.DiscardHandler),
	}}
}

func (w *world) command(ctx context.Context, e *engine.Engine, story story) ([]report.Report, error) {
	req := engine.Request{Request: discover.Request{Out: outDir}, Timeout: time.Duration(w.seed%2) * time.Hour}
	if w.scenario.config != "" {
		req.Config = []config.Document{{Origin: "config", Data: []byte(w.scenario.config)}}
	}
	switch story {
	case renewing:
		return e.Renew(ctx, req, engine.Renewing{Force: true})
	case leaving:
		return e.Leave(ctx, req, engine.Leaving{})
	}
	return e.Join(ctx, req)
}

// sorted returns a run's operations in an order that does not depend on its goroutines.
func sorted(trace []op) []op {
	return slices.SortedFunc(slices.Values(trace), func(a, b op) int {
		return cmp.Or(cmp.Compare(a.object, b.object), cmp.Compare(a.verb, b.verb), cmp.Compare(a.nth, b.nth))
	})
}
