package schedule

import (
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/conflict"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
)

// ErrBlocked means that a join was not tried, because one that it comes after has not joined.
var ErrBlocked = errors.New("has not joined")

// patience is how long a join may wait for its server before the others go ahead.
const patience = time.Second

// Turn is one attempt at one join.
type Turn struct {
	Name      string
	Inventory *discover.Inventory
	Conflicts *conflict.Index
	Progress

	run     *run
	running bool
	done    chan struct{}
	report  report.Report
}

// Progress is what a join's turns have done so far in this run.
type Progress struct {
	Changed bool
	// Renewed and Verified are the credentials with which the run is done in that respect.
	Renewed, Verified []journal.Type
	Removed           []string
	// Lost is the refusal of a token whose replacement is worth waiting for.
	Lost error
}

// play holds the baton from its start. earlier is the failure of the turn before.
func (t *Turn) play(ctx context.Context, earlier error) {
	defer t.run.give()
	t.report, t.running = t.run.work(ctx, t), false
	if ctx.Err() != nil && fault.IsTemporary(t.report.Err) && fault.IsTemporary(earlier) {
		t.report.Err = earlier // cut short by the deadline, it knows less
	}
	close(t.done)
	select {
	case t.run.ended <- struct{}{}:
	default:
	}
}

// Wait runs work that may have to wait for a server, and that touches nothing which the joins share. If it is slow,
// Wait calls release and lets other joins work, and reports that it did.
func (t *Turn) Wait(work, release func()) (slow bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return false
	case <-time.After(patience):
	}
	release()
	t.run.aside(func() { <-done })
	return true
}

// Aside is [Turn.Wait] for work that the other joins need not wait for at all.
func (t *Turn) Aside(work func()) { t.run.aside(work) }

// awaitsToken reports whether the turn has failed for want of a token, which may yet come.
func (t *Turn) awaitsToken() bool {
	err := t.report.Err
	return t.run.mode == AwaitTokens && (fault.Is(err, fault.NoToken) || t.Lost != nil && errors.Is(err, t.Lost))
}

// Resurvey takes a new inventory, once another run has changed the journal.
func (t *Turn) Resurvey(ctx context.Context) error {
	inv, err := t.run.Survey(ctx, t.run.req)
	if err == nil {
		t.Inventory, t.Conflicts = inv, conflict.NewIndex(inv)
	}
	return err
}

// After returns an error, of the same class as the cause, if one of the named joins has no credentials yet.
func (t *Turn) After(names []string) error {
	for _, name := range names {
		cause := &fault.Error{Class: fault.NoToken}
		if earlier := t.run.turns[name]; earlier != nil {
			if earlier.running {
				t.run.aside(func() { <-earlier.done })
			}
			if earlier.report.Err != nil {
				cause = fault.Of(earlier.report.Err)
			}
		}
		if record, _ := t.run.Journal.Load(name); !record.Working() {
			blocked := fault.New(cause.Class, "it comes after %q, which %w", name, ErrBlocked).
				Next("join %q first", name)
			blocked.Temporary = cause.Temporary
			return blocked
		}
	}
	return nil
}

// WarnOnce keeps a run that tries again and again from repeating itself.
func (t *Turn) WarnOnce(text string) {
	if !t.run.warned[text] {
		t.run.warned[text] = true
		t.run.Log.With("join", t.Name).Warn(text)
	}
}
