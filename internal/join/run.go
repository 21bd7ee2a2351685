package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// ErrBlocked means that a join was not tried, because one that it comes after has not joined.
var ErrBlocked = errors.New("has not joined")

// Join runs the pipeline for every join that is configured or offered. Joins take turns, so that one whose
// server is down does not use up the others' time. The error is for a failure that belongs to no one join.
func (e *Engine) Join(ctx context.Context, req Request) ([]Report, error) {
	ctx, cancel := withTimeout(ctx, req.Timeout)
	defer cancel()
	r := &run{Engine: e, req: req, reports: map[string]Report{}}
	for {
		err := r.pass(ctx)
		if req.Timeout == 0 || !r.wait(ctx, err) {
			return r.result(), err
		}
	}
}

// oneAttempt bounds a run that was told not to wait.
const oneAttempt = 30 * time.Second

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, cmp.Or(timeout, oneAttempt))
}

// run is one invocation of the engine.
type run struct {
	*Engine
	req     Request
	names   []string
	reports map[string]Report
	backoff retry.Backoff
	// wake is signalled by the sources that can be watched. It is nil until there is a token to wait for.
	wake     chan struct{}
	watching bool
}

// pass makes one attempt at each join that is still open.
func (r *run) pass(ctx context.Context) error {
	defer heartbeat(r.Log, "working")()
	r.concealFirst(ctx)
	s, err := r.survey(ctx, r.req)
	if err != nil {
		return err
	}
	r.names = s.names
	for _, name := range s.ordered() {
		before, tried := r.reports[name]
		if tried && (!before.open() || ctx.Err() != nil) {
			continue
		}
		r.note(ctx, r.attempt(ctx, s, name))
	}
	return nil
}

// note keeps the outcome of one attempt at a join.
func (r *run) note(ctx context.Context, report Report) {
	before := r.reports[report.Name]
	if ctx.Err() != nil && fault.IsTemporary(report.Err) && fault.IsTemporary(before.Err) {
		report.Err = before.Err // cut short by the deadline, it knows less than the attempt before it
	}
	report.Changed = report.Changed || before.Changed
	r.reports[report.Name] = report
}

// ordered puts each join behind those that it comes after.
func (s *survey) ordered() []string {
	var order []string
	var add func(name string)
	add = func(name string) {
		if slices.Contains(order, name) || !slices.Contains(s.names, name) {
			return
		}
		spec, _ := s.config.Find(name)
		for _, earlier := range spec.After {
			add(earlier)
		}
		order = append(order, name)
	}
	for _, name := range s.names {
		add(name)
	}
	return order
}

// blocked returns an error, of the same class as the cause, if some earlier join has no credentials yet.
func (r *run) blocked(after []string) error {
	for _, name := range after {
		record, err := r.Journal.Load(name)
		if err == nil && installed(record.Current) {
			continue
		}
		cause := &fault.Error{Class: fault.NoToken}
		if failure := r.reports[name].Err; failure != nil {
			cause = fault.Of(failure)
		}
		blocked := fault.New(cause.Class, "it comes after %q, which %w", name, ErrBlocked).Next("join %q first", name)
		blocked.Temporary = cause.Temporary
		return blocked
	}
	return nil
}

// wait pauses until another pass is worthwhile, and reports false if none will be.
func (r *run) wait(ctx context.Context, err error) bool {
	failures := []error{err}
	if err == nil {
		for _, report := range r.result() {
			failures = append(failures, report.Err)
		}
	}
	var atLeast time.Duration
	var temporary, missing error
	misnamed := false
	for _, failure := range failures {
		misnamed = misnamed || errors.Is(failure, ErrMisnamed)
		if fault.IsTemporary(failure) {
			temporary, atLeast = cmp.Or(temporary, failure), max(atLeast, fault.Of(failure).RetryAfter)
		} else if fault.Is(failure, fault.NoToken) {
			missing = cmp.Or(missing, failure)
		}
	}
	switch {
	case ctx.Err() != nil:
		return false
	case temporary != nil:
		pause := r.backoff.Next(atLeast)
		r.Log.Info(fmt.Sprintf("waiting: %v; next try in %v", temporary, pause.Round(100*time.Millisecond)))
		return retry.Sleep(ctx, pause)
	case missing != nil && r.req.Token == nil && !misnamed:
		return r.awaitToken(ctx, missing)
	}
	return false
}

func (r *run) awaitToken(ctx context.Context, missing error) bool {
	if r.wake == nil {
		r.watch(ctx)
		if r.watching {
			deadline, _ := ctx.Deadline()
			r.Log.Info(fmt.Sprintf("%v; waiting up to %v for one", missing, time.Until(deadline).Round(time.Second)))
		}
		return r.watching // a token may have come just before the watch began
	}
	defer heartbeat(r.Log, "waiting for a token")()
	if r.watching {
		select {
		case <-r.wake:
			return true
		case <-ctx.Done():
		}
	}
	return false
}

func (r *run) watch(ctx context.Context) {
	r.wake = make(chan struct{})
	for _, source := range r.Sources {
		watcher, ok := source.(Watcher)
		if !ok {
			continue
		}
		signals := watcher.Watch(ctx)
		if signals == nil {
			continue
		}
		r.watching = true
		go func() {
			for range signals {
				select {
				case r.wake <- struct{}{}:
				case <-ctx.Done():
				}
			}
		}()
	}
}

func (r *run) result() []Report {
	reports := []Report{}
	for _, name := range r.names {
		report := r.reports[name]
		// One join that was left is no reason for the others to wait, or to fail.
		optional := r.req.IfPresent || report.State == Left && len(r.req.Names) == 0 && r.anyNotLeft()
		if optional && fault.Is(report.Err, fault.NoToken) && !errors.Is(report.Err, ErrBlocked) {
			continue
		}
		reports = append(reports, report)
	}
	return reports
}

func (r *run) anyNotLeft() bool {
	return slices.ContainsFunc(r.names, func(name string) bool { return r.reports[name].State != Left })
}
