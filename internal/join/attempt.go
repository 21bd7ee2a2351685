package join

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"syscall"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// task is one join as it stands: its record, its settings and its tokens.
type task struct {
	*survey
	found
	name   string
	record *journal.Record
	spec   config.Join
	log    *slog.Logger
	// unread is set when the record could not be read.
	unread bool
	// damage is why the record could not be read, when a fresh token allows starting anew.
	damage error
	// unsaved is why the answer is not in the journal.
	unsaved error
	// surveyed is set once the record is known to list the copies as they are.
	surveyed bool
	// writer is set while the lock is held.
	writer  *journal.Writer
	changed bool
	// renewed is set once this run has renewed the credentials, and removed are the files that it has removed.
	renewed bool
	removed []string
}

func (s *survey) task(ctx context.Context, name string) (*task, error) {
	t := &task{survey: s, name: name, log: s.Log.With("join", name)}
	var err error
	if t.record, err = s.Journal.Load(name); err != nil {
		t.record, t.unread = &journal.Record{}, true
	}
	t.spec = s.spec(name, t.record)
	t.found = s.find(ctx, t.spec, t.record)
	if errors.Is(err, journal.ErrDamaged) && t.fresh != nil {
		t.damage, err = err, nil
	}
	return t, err
}

// attempt takes one join as far as it will go.
func (r *run) attempt(ctx context.Context, s *survey, name string) Report {
	t, err := s.task(ctx, name)
	if err != nil {
		return t.report(err)
	}
	// Most boots end here, with no lock, no write and no connection.
	if !t.unfinished() && !t.leaving() && t.redeemable() == nil {
		t.surveyed = true
		return t.report(t.idle())
	}
	if err := r.blocked(t.spec.After); err != nil {
		return t.report(err)
	}
	writer, err := r.lock(ctx)
	if err != nil {
		return t.report(err)
	}
	defer writer.Unlock()
	// Another run may have moved on since the record was read.
	if now, err := writer.Load(name); err == nil && !reflect.DeepEqual(now, t.record) {
		if s, err = r.survey(ctx, r.req); err != nil {
			return t.report(err)
		}
		if t, err = s.task(ctx, name); err != nil {
			return t.report(err)
		}
	}
	t.writer = writer
	err = t.advance(ctx)
	if t.more && (err == nil || fault.Is(err, fault.Refused)) {
		t.found = t.find(ctx, t.spec, t.record)
		err = t.advance(ctx)
	}
	return t.report(err)
}

func (t *task) advance(ctx context.Context) error {
	if t.damage != nil {
		path, err := t.writer.SetAside(t.name)
		if err != nil {
			return err
		}
		t.log.Warn(t.damage.Error() + "; starting a new one, and keeping that as " + path)
	}
	if err := t.clearOut(ctx); err != nil {
		return err
	}
	// What is owed to the last token comes before the next, but only an answer that this machine has
	// failed to install, and that may be all there is to show for that token, can hold the next one up.
	var unfinished error
	if t.unfinished() {
		if unfinished = t.resume(ctx); t.record.Current.Todo.Install && fault.Is(unfinished, fault.Local) {
			return unfinished
		}
	}
	if target := t.redeemable(); target != nil {
		return t.join(ctx, target)
	}
	return cmp.Or(unfinished, t.idle())
}

// redeemable returns the target to approach, or nil if there is no reason to approach any.
func (t *task) redeemable() Target {
	for _, target := range t.Targets {
		switch next := t.record.Next; {
		case t.err != nil:
		case t.fresh != nil:
			if t.fresh.Kind == target.Kind() {
				return target
			}
		case next != nil && next.Refusal == "":
			// The token is gone, but its claim may have won.
			if next.Kind == target.Kind() {
				return target
			}
		case t.needsIdentity() && slices.Contains([]string{"", target.Kind()}, t.spec.Target):
			if target.Tokenless(t.spec) {
				return target
			}
		}
	}
	return nil
}

// needsIdentity reports whether a login with no token is called for. One that has worked before is made again
// when its result has run out, or belongs to the machine that this one was copied from.
func (t *task) needsIdentity() bool {
	current := t.record.Current
	if current == nil {
		return !t.staysAway()
	}
	expired := !current.Answer.Expires.IsZero() && time.Now().After(current.Answer.Expires)
	return current.Token == "" && (expired || t.instance.Differs(current.Instance))
}

// idle is the outcome of a join that has nothing to do.
func (t *task) idle() error {
	if t.err == nil && t.record.Current == nil {
		return t.noToken(t.spec)
	}
	return t.err
}

func (t *task) save() error {
	err := t.writer.Save(t.name, t.record)
	if err == nil {
		t.unsaved = nil
	}
	return err
}

// open starts a session for what the journal holds.
func (t *task) open(attempt *journal.Attempt) (Session, error) {
	target, err := t.target(attempt.Kind)
	if err != nil {
		return nil, err
	}
	return t.start(target, Job{Spec: t.spec, Token: t.token(attempt.Token)})
}

// start tells a target what the journal knows, and opens a session.
func (t *task) start(target Target, job Job) (_ Session, err error) {
	if job.Known, err = t.known(target.Kind()); err != nil {
		return nil, err
	}
	job.Log = t.log
	return target.Open(job)
}

// known lists the attempts of all joins at one kind of target. A damaged record is its own join's problem. A
// disk that fails is not: a key that is inherited or shared would pass for this join's own.
func (t *task) known(kind string) ([]Known, error) {
	var known []Known
	names, err := t.Journal.Names()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		record, err := t.Journal.Load(name)
		if _, failed := errors.AsType[syscall.Errno](err); failed {
			return nil, err
		} else if err != nil {
			continue
		}
		for _, a := range []*journal.Attempt{record.Current, record.Next} {
			if a != nil && a.Kind == kind {
				known = append(known, Known{name, a.Claim, a.Answer, t.instance.Differs(a.Instance)})
			}
		}
	}
	return known, nil
}
