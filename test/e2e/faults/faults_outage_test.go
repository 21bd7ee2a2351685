//go:build lab

package faults_test

import (
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// An outage takes the server away from joins that are under way.
type outage struct {
	name string
	// drops are the packets that vanish.
	drops []lab.Direction
	// crash kills the server: at once, or else when it has had the requests whose replies are dropped.
	crash bool
	// outlasts makes the outage go on until every run has been told to stop, and has ended.
	outlasts bool
}

func (f faults) serverGoesAway(t *testing.T) {
	both, replies := []lab.Direction{lab.ToServer, lab.FromServer}, []lab.Direction{lab.FromServer}
	for _, o := range []outage{
		{name: "partition heals", drops: both},
		{name: "partition outlasts the run", drops: both, outlasts: true},
		{name: "one-way partition outlasts the run", drops: replies, outlasts: true},
		{name: "restart", crash: true},
		// The kernel would deliver a dead server's reply to a run that was still waiting.
		{name: "restart before the reply", drops: replies, outlasts: true, crash: true},
	} {
		t.Run(o.name, func(t *testing.T) { f.suffer(t, o) })
	}
}

// A cohort is one join for each point, so that a single outage meets them all.
type cohort struct {
	// Each join is held at its point until the outage has begun, runs into it, ends, and is judged once it is over.
	held, ranIntoIt, ended sync.WaitGroup
	begun, stop, over      chan struct{}
	lost, forgotten        atomic.Int32
}

func (f faults) suffer(t *testing.T, o outage) {
	c := &cohort{begun: make(chan struct{}), stop: make(chan struct{}), over: make(chan struct{})}
	points := append([]point{nil}, f.points(func(s lab.Step) bool { return usesNetwork(s) || savesJournal(s) })...)
	var joins sync.WaitGroup
	for n, at := range points {
		held, ranIntoIt, ended := enrol(&c.held), enrol(&c.ranIntoIt), enrol(&c.ended)
		leave := func() { held(); ranIntoIt(); ended() }
		joins.Go(func() {
			defer leave()
			t.Run(fmt.Sprint(n), func(t *testing.T) { f.joinThrough(t, o, c, at, held, ranIntoIt, leave) })
		})
	}
	release := sync.OnceFunc(func() { close(c.begun) })
	defer func() {
		release()
		close(c.over)
		joins.Wait()
		t.Logf("%s: %d points, %d answers lost in the window, %d tokens forgotten by the server", t.Name(), len(points),
			c.lost.Load(), c.forgotten.Load())
	}()

	c.held.Wait()
	heal := func() {}
	if o.drops != nil {
		heal = lab.Partition(t, f.server.Address(), o.drops...)
	} else {
		f.server.crash()
	}
	release()
	// A run whose reply is already among the dropped packets takes no further step.
	met := make(chan struct{})
	go func() { c.ranIntoIt.Wait(); close(met) }()
	select {
	case <-met:
	case <-time.After(3 * time.Second):
	}
	time.Sleep(300 * time.Millisecond) // for the server to act on what has reached it
	if o.outlasts {
		close(c.stop)
		c.ended.Wait()
	}
	if o.crash {
		f.server.crash()
	}
	heal()
	if o.crash {
		f.server.revive(t)
	} else {
		lab.AwaitLateRequests(t, f.server.Address())
	}
}

// enrol adds a member to a group, and returns its way out, which may be taken more than once.
func enrol(group *sync.WaitGroup) (leave func()) {
	group.Add(1)
	return sync.OnceFunc(group.Done)
}

// joinThrough runs a join that the outage meets at a point, or with none before it starts.
func (f faults) joinThrough(t *testing.T, o outage, c *cohort, at point, held, ranIntoIt, ended func()) {
	a := f.Attempt(t, f.server.Address())
	cmd := a.JoinCommand()
	var released, mayLose bool
	hold := func(steps []lab.Step) {
		// A request that never arrives spends nothing, and TCP sends again what a short partition has dropped.
		repliesOnly := len(o.drops) == 1
		mayLose = (o.crash || o.outlasts) && (e2e.EndedInWindow(steps, a.State) || repliesOnly && !answerSaved(steps))
		held()
		<-c.begun
		released = true
	}
	holdAtPoint := func([]lab.Step) {}
	if at == nil {
		hold(nil)
	} else {
		holdAtPoint = at.then(hold)
	}
	arm := sync.OnceFunc(func() { go c.stopWhenTold(cmd) })
	last := lab.Trace{After: func(steps []lab.Step) {
		arm()
		if released && usesNetwork(steps[len(steps)-1]) {
			ranIntoIt()
		}
		holdAtPoint(steps)
	}}.Run(t, cmd).Result
	ended()
	<-c.over

	a.WantNoSecret(t, last)
	if o.outlasts && last.Exit != 0 {
		if last.Exit != e2e.ExitPending {
			e2e.WantFailure(t, last, e2e.ExitUnreached)
		}
		if !a.Present() {
			t.Errorf("the token is gone after %v", last)
		}
		last = a.Join(t)
	}
	if _, ok := f.server.(forgetful); ok && o.crash && last.Exit == e2e.ExitRefused {
		c.forgotten.Add(1)
		a, last = f.replaceForgotten(t, a, last)
	}
	if f.wantOutcome(t, a, last, mayLose) {
		c.lost.Add(1)
	}
}

func (c *cohort) stopWhenTold(cmd *exec.Cmd) {
	select {
	case <-c.stop:
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended.
	case <-c.over:
	}
}

// replaceForgotten checks that a token which died with the server has yielded nothing, and joins with another.
func (f faults) replaceForgotten(t *testing.T, a e2e.Attempt, refused lab.Result) (e2e.Attempt, lab.Result) {
	t.Helper()
	e2e.WantFailure(t, refused, e2e.ExitRefused, "restart")
	if grants, live, present := a.Grants(t), a.Live(t), a.Present(); grants != 0 || live || !present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, refused)
	}
	a.Ticket = f.server.Mint(t, f.server.Address())
	a.GiveToken(t, a.Text())
	return a, a.Join(t)
}
