package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/output"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// ErrMaybeCopy means that the machine has changed in a way that a copy of it would have too.
var ErrMaybeCopy = errors.New("this instance's id has changed since it joined, and nothing tells whether it is a copy")

// Renewing is how to renew.
type Renewing struct {
	// Force renews what is not due.
	Force bool
	// Adopt takes the credentials for this machine's own, whatever its ids say.
	Adopt bool
}

// Renew renews the credentials that are due, and finishes any renewal that was interrupted. It spends no token.
func (e *Engine) Renew(ctx context.Context, req Request, how Renewing) ([]report.Report, error) {
	records, err := e.Journal.ReadAll(nil)
	joined := records.Where((*journal.Record).Granted)
	if err = cmp.Or(err, e.checkNames(req.Names, joined)); err != nil || len(joined) == 0 {
		return nil, err
	}
	if len(req.Names) == 0 {
		req.Names = joined
	}
	return e.forEachJoin(ctx, req, schedule.Retry, func(t *task, ctx context.Context) report.Report {
		failures := map[journal.Type]error{}
		failure := t.renewAll(ctx, how, failures)
		r := t.report(ctx, failure)
		r.Renewal = report.NothingToRenew
		for _, e := range t.Record.Active {
			r.Err = worse(r.Err, t.describeRenewal(r.Of(e.Type), e, how, cmp.Or(failures[e.Type], failure)))
		}
		return r
	})
}

// renewAll notes the failure of each credential in failures, and returns one that concerns them all.
func (t *task) renewAll(ctx context.Context, how Renewing, failures map[journal.Type]error) error {
	// Most runs end here, with no lock, no write and no connection. Files that are merely missing or edited are left
	// to `join`, as a timer should not undo what the user is doing.
	if !how.Adopt && !slices.ContainsFunc(t.Record.Active, func(e *journal.Entry) bool {
		renewal := t.Record.Renewal(e.Type)
		return t.owes(e) || renewal != nil && t.resumable(renewal) || t.mustRenew(e, how)
	}) {
		return nil
	}
	if err := t.lock(ctx); err != nil {
		return err
	}
	if how.Adopt {
		for _, e := range t.Record.Entries() {
			e.Machine = t.Inventory.Machine
		}
		if err := cmp.Or(t.identified(), t.save()); err != nil {
			return err
		}
	}
	for _, e := range slices.Clone(t.Record.Active) {
		if !t.superseded(e) {
			failures[e.Type] = t.renewOne(ctx, e.Type, how)
		}
	}
	return nil
}

func (t *task) renewOne(ctx context.Context, kind journal.Type, how Renewing) (unfinished error) {
	if renewal := t.Record.Renewal(kind); renewal != nil && t.resumable(renewal) {
		if err := t.finishRenewal(ctx, renewal); err != nil {
			return err
		}
	}
	// A hook that keeps failing must not cost the machine its credentials.
	if e := t.Record.ActiveOf(kind); t.owes(e) {
		if len(e.Unchanged) > 0 { // finishing what the last run began counts as the renewal
			t.turn.Renewed = append(t.turn.Renewed, kind)
		}
		unfinished = t.finish(ctx, e)
	}
	e := t.Record.ActiveOf(kind)
	if !t.mustRenew(e, how) || t.writer == nil {
		return unfinished
	}
	err := t.renew(ctx, e, how.Force)
	if renewed := t.Record.ActiveOf(kind); renewed != e {
		return cmp.Or(err, t.finish(ctx, renewed))
	}
	return err
}

func (t *task) mustRenew(e *journal.Entry, how Renewing) bool {
	due, err := t.due(e, how.Force)
	return err == nil && (how.Force || !time.Now().Before(due)) && !slices.Contains(t.turn.Renewed, e.Type)
}

// due returns when a credential is to be renewed, or why it cannot be.
func (t *task) due(e *journal.Entry, force bool) (time.Time, error) {
	if t.Origin(e) == machine.Copy {
		return time.Time{}, target.NotRenewable("the identity is that of the machine that this one was copied from")
	}
	c, err := t.credential(e)
	if err != nil {
		return time.Time{}, err
	}
	due, err := c.Due()
	if force && errors.Is(err, target.ErrNeverDue) {
		err = nil
	}
	if err == nil && t.Cloned(e) {
		err = fault.New(fault.Local, "%w", ErrMaybeCopy).Next("if it is the machine that joined, run "+
			"`tokenjoin renew --adopt %s`; if it is a copy, give it a fresh token", t.Name)
	}
	return due, err
}

// describeRenewal completes a credential's report, and returns its failure.
func (t *task) describeRenewal(r *report.Report, e *journal.Entry, how Renewing, failure error) error {
	due, never := t.due(e, how.Force)
	switch r.Due = due; {
	case slices.Contains(t.turn.Renewed, e.Type):
		r.Renewal = report.Renewed
	case errors.Is(failure, target.ErrNotDue):
		r.Renewal, r.Notes, failure = report.NotDue, append(r.Notes, failure.Error()), nil
	case errors.Is(never, target.ErrNotRenewable):
		r.Renewal, r.Notes = report.NothingToRenew, append(r.Notes, never.Error())
	case never != nil || failure != nil && (how.Force || !time.Now().Before(due)):
		r.Renewal, failure = report.NotRenewed, cmp.Or(never, failure)
	default:
		r.Renewal = report.NotDue
	}
	return failure
}

// finishRenewal takes an interrupted renewal as far as its promotion.
func (t *task) finishRenewal(ctx context.Context, renewal *journal.Entry) error {
	if renewal.Grant != nil {
		return t.promote(ctx, renewal)
	}
	err := t.renew(ctx, t.Record.ActiveOf(renewal.Type), true)
	// After a clear no, a boot need not try again. The claim stays, as it may be the only copy of a key.
	if again := t.Record.Renewal(renewal.Type); again != nil && again.Grant == nil &&
		(fault.Is(err, fault.Refused) || fault.Is(err, fault.Usage) || fault.Is(err, fault.NoToken)) {
		again.Refusal = err.Error()
		return cmp.Or(t.save(), err)
	}
	return err
}

// renew trades a credential for a new one, or for more time, and promotes that.
func (t *task) renew(ctx context.Context, old *journal.Entry, force bool) error {
	t.applySettings(old)
	t.forget(old) // its job must have the claim of any renewal that was begun
	files, err := t.files(old)
	if err = cmp.Or(t.identified(), err); err != nil {
		return err
	}
	e, c := t.newEntry(old.Type, ""), t.credentials[old]
	e.Renews, e.Machine, e.Todo.Activate = true, old.Machine, false
	p := prepared{room: &output.Room{FS: t.FS, Failed: func() {}}}
	defer func() { p.close() }()
	if err := t.askServer(ctx, e, func() (err error) {
		p.Exchange, err = c.Renew(ctx, force)
		return err
	}); err != nil {
		return err
	}
	// With no claim, more time for the same credentials is worth having even on a full disk.
	if claim, _ := p.Claim(); claim != nil {
		record, err := t.Journal.File(t.Name, t.Record)
		p.room.Reserve(append(output.Rewritten(files), output.WithGrant(record))...)
		if err = cmp.Or(err, p.room.Wait()); err != nil {
			return err
		}
	}
	_, short := t.redeem(ctx, e, p)
	if e.Grant == nil {
		return short
	}
	if err := t.promote(ctx, e); err != nil || short == nil {
		return err
	}
	t.turn.Renewed = slices.DeleteFunc(t.turn.Renewed, func(kind journal.Type) bool { return kind == e.Type })
	return short
}
