package join

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// recorded lists the joins whose record is wanted, or cannot be read.
func (e *Engine) recorded(wanted func(*journal.Record) bool) ([]string, error) {
	names, err := e.Journal.Names()
	return slices.DeleteFunc(names, func(name string) bool {
		record, err := e.Journal.Load(name)
		return err == nil && !wanted(record)
	}), err
}

// checkNames keeps a mistyped name from passing for a join with nothing to do.
func (e *Engine) checkNames(names, known []string) error {
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fault.New(fault.Usage, "there is no join named %q in %s", name, e.Journal.Dir).
				Next("nothing was changed; the joins there are: %s", cmp.Or(strings.Join(known, ", "), "none"))
		}
	}
	return nil
}

// tend works on the named joins, which have been made already. They take turns, as in [Engine.Join].
func (e *Engine) tend(ctx context.Context, req Request, work func(*task, context.Context) Report) ([]Report, error) {
	if len(req.Names) == 0 {
		return nil, nil
	}
	ctx, cancel := withTimeout(ctx, req.Timeout)
	defer cancel()
	r := &run{Engine: e, req: req, reports: map[string]Report{}}
	var failure error
	pass := func() (temporary error) {
		defer heartbeat(e.Log, "working")()
		var s *survey
		if s, failure = e.survey(ctx, req); failure != nil {
			return failure
		}
		r.names = s.names
		for _, name := range s.names {
			if before, tried := r.reports[name]; tried && !fault.IsTemporary(before.Err) {
				continue
			}
			if t, err := s.task(ctx, name); err != nil {
				r.note(ctx, t.report(err))
			} else {
				r.note(ctx, work(t, ctx))
			}
			if err := r.reports[name].Err; fault.IsTemporary(err) {
				temporary = cmp.Or(temporary, err)
			}
		}
		return temporary
	}
	if req.Timeout == 0 {
		_ = pass() // the reports have it
	} else {
		_ = retry.Do(ctx, e.Log, pass)
	}
	return r.result(), failure
}

// acquire takes the lock, and reads the record again, since another run may have moved on.
func (t *task) acquire(ctx context.Context) (unlock func(), err error) {
	writer, err := t.lock(ctx)
	if err != nil {
		return nil, err
	}
	now, err := t.task(ctx, t.name)
	if err != nil {
		writer.Unlock()
		return nil, err
	}
	*t = *now
	t.writer = writer
	return writer.Unlock, nil
}

// inherited reports whether the join's identity is that of the machine that this one was copied from.
func (t *task) inherited() bool { return t.instance.Differs(t.record.Current.Instance) }

// identified fails if this machine could be a copy without knowing it.
func (t *task) identified() error {
	if t.partial {
		return fault.New(fault.Unreachable, "cannot tell whether this machine is a copy, since a source did not answer").Next("run again")
	}
	return nil
}

// openCurrent starts a session about the identity that the join holds.
func (t *task) openCurrent(leaving bool) (Session, error) {
	current := t.record.Current
	target, err := t.target(current.Kind)
	if err != nil {
		return nil, err
	}
	job := Job{Spec: t.spec, Claim: current.Renewal, Leaving: leaving, Reserve: func(...disk.File) {}}
	if leaving {
		job.Spec.Owner = "" // who may be gone by now
	}
	return t.start(target, job)
}
