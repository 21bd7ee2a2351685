package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/erase"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/orphan"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Leaving is how to leave.
type Leaving struct {
	// All stands for the name of every join. Without it or any name, there may be only one.
	All bool
	// Local tells no server.
	Local bool
}

// Leave gives up credentials, and removes what was written for them.
func (e *Engine) Leave(ctx context.Context, req Request, how Leaving) (_ []report.Report, err error) {
	req.OwnMistakes = len(req.Names) > 0
	if req.Names, err = e.toLeave(ctx, req, how); err != nil || len(req.Names) == 0 {
		return nil, err
	}
	// unsure holds the joins of which a server may have revoked something.
	unsure := map[string]bool{}
	for _, name := range req.Names {
		earlier, err := e.Journal.Revocations(name)
		unsure[name] = earlier != "" || err != nil
	}
	reports, err := e.forEachJoin(ctx, req, schedule.Retry, func(t *task, ctx context.Context) report.Report {
		r := t.report(ctx, t.leave(ctx, how.Local))
		unsure[t.Name] = unsure[t.Name] || t.revoked
		if r.Err == nil && t.Record.Left != nil {
			r = report.DescribeLeft(t.Join)
			r.Changed, r.Removed = t.turn.Changed, t.turn.Removed
		}
		return r
	})
	for _, r := range reports {
		if r.Err != nil && !fault.Is(r.Err, fault.Local) && !unsure[r.Name] {
			e.withdraw(r.Name)
		}
	}
	return reports, err
}

// withdraw leaves the disk as it was before a leave that reached no server. If it fails, the next join asks that
// server.
func (e *Engine) withdraw(name string) {
	if writer, err := e.Journal.TryLock(); err == nil {
		defer writer.Unlock()
		_ = writer.SetRevocations(name, "")
	}
}

func (e *Engine) toLeave(ctx context.Context, req Request, how Leaving) ([]string, error) {
	records, err := e.Journal.ReadAll(nil)
	for _, name := range records.Names {
		// A join whose credentials no record knows of must not pass for one that has been left.
		if records.Err(name) == nil && (len(req.Names) == 0 || slices.Contains(req.Names, name)) {
			if err := e.Journal.CheckWhole(name, records.Record(name)); err != nil {
				return nil, fault.New(fault.Local, "%w", err).Next("nothing says which identity is this join's; " +
					"remove it on the server, and its files and that journal by hand")
			}
		}
	}
	known := records.Where(func(r *journal.Record) bool { return r.Holds() || r.Left != nil })
	if err == nil && len(known) == 0 {
		err = orphan.Check(ctx, e.Guest, req.Config)
	}
	switch holding := records.Where((*journal.Record).Holds); {
	case err != nil || len(req.Names) > 0:
		return req.Names, cmp.Or(err, e.checkNames(req.Names, known))
	case len(holding) == 0 || how.All:
		return known, nil
	case len(holding) > 1:
		return nil, fault.New(fault.Usage, "this machine has several joins: %s", strings.Join(holding, ", ")).
			Next("name those to leave, or pass --all; nothing was changed")
	default:
		return holding, nil
	}
}

func (t *task) leave(ctx context.Context, local bool) error {
	if !t.Record.Holds() {
		return nil
	}
	if err := t.lock(ctx); err != nil {
		return err
	}
	if t.Record.Latest() == nil && t.Record.Left != nil {
		return t.clearOut(ctx)
	}
	if !local {
		if err := t.writer.SetRevocations(t.Name, t.revocations()); err != nil {
			return err
		}
	}
	return t.departAndClearOut(ctx, local)
}

// revocations lists the grants that a leave would revoke.
func (t *task) revocations() (r journal.Revocations) {
	for _, e := range slices.Concat(t.Record.Active, t.Record.Pending) {
		if e.Grant != nil && !t.Cloned(e) {
			r = r.With(e)
		}
	}
	return r
}

// resumeLeave follows a leave that was interrupted. If that has revoked a credential, the rest of it is done too,
// unless the join has had another token since.
func (t *task) resumeLeave(ctx context.Context, begun journal.Revocations) error {
	for _, e := range t.Record.Active {
		if !begun.Has(e) {
			continue
		}
		err := t.verify(ctx, e)
		later := func(e *journal.Entry) bool { return !begun.Has(e) && !e.Renews && e.Refusal == "" }
		switch refused := fault.Is(err, fault.Refused); {
		case refused && slices.ContainsFunc(slices.Concat(t.Record.Active, t.Record.Pending), later):
			return fault.New(fault.Refused, "a leave was begun and not finished: %w", err).
				Next("run `tokenjoin leave %s` to finish it, or give this machine a fresh token", t.Name)
		case refused:
			return t.departAndClearOut(ctx, false)
		case err != nil:
			return err
		}
	}
	return t.writer.SetRevocations(t.Name, "")
}

func (t *task) departAndClearOut(ctx context.Context, local bool) error {
	if err := t.depart(ctx, local); err != nil {
		// The report is of the join as it still is.
		t.Record, _ = t.Journal.Load(t.Name)
		return err
	}
	return t.clearOut(ctx)
}

// depart deals with the servers, and then records that the join is over. Until then no file is touched.
func (t *task) depart(ctx context.Context, local bool) error {
	record, newest, kind := t.Record, t.Record.Newest(), t.Type().Kind
	if attempt := record.Interrupted(); attempt != nil {
		if !local {
			return fault.New(fault.Usage,
				"the join was interrupted, and may have won an identity that it does not know of yet").
				Next("run `tokenjoin` to finish it and then leave, or pass --local")
		}
		record.AddManualSteps(journal.LookForIdentity)
		record.Spent = journal.Remember(record.Spent, attempt.Token)
	}
	// This is the last chance for a token that only the joined server can erase.
	if !local && newest != nil && !t.Cloned(newest) && !newest.Todo.Finalize {
		_ = t.erase(ctx, newest) // each location says what became of it
	}
	earlier := slices.Clone(record.Obsolete)
	current := giveUp(record)
	for _, e := range slices.Backward(record.Obsolete) {
		var err error
		// The server of an earlier token may be gone for good, and must not keep the machine from leaving.
		optional := slices.Contains(earlier, e) && !slices.Contains(current, e.Token)
		if e.Todo.Revoke && !local {
			if err = t.identified(); err == nil {
				err = t.revoke(ctx, e, target.Left, optional)
			}
		}
		if e.Todo.Revoke && (local || err != nil && optional && t.writer != nil) {
			err = t.leaveToOperator(e, target.Left)
		}
		if cause := fault.Of(err); err != nil {
			return cause.Next("%s. Nothing was removed; --local leaves without telling the server",
				cmp.Or(cause.Hint, "run again"))
		}
		e.Todo.Revoke = false
	}
	record.Left, t.turn.Changed = &journal.Departure{Kind: kind, Machine: t.Inventory.Machine}, true
	return t.save()
}

// giveUp makes all of a record's credentials obsolete, and returns the tokens that they came from.
func giveUp(record *journal.Record) (tokens []string) {
	for _, e := range slices.Concat(record.Active, record.Pending) {
		if e.Grant != nil && !slices.Contains(record.Obsolete, e) {
			tokens = append(tokens, e.Token)
			record.Retire(e)
		}
	}
	record.Pending = nil
	return tokens
}

// clearOut removes the files of a join that is over, and then the journal's copy of its credentials.
func (t *task) clearOut(ctx context.Context) (err error) {
	if !t.Record.Leaving() {
		return nil
	}
	t.locate()
	_ = erase.OnDisk(ctx, t.Guest, t.Record) // each location says what became of it
	if t.Record.Left.Kept, err = t.removeAll(target.Left); err != nil {
		return err
	}
	if err := t.writer.SetRevocations(t.Name, ""); err != nil {
		return err
	}
	t.Record.Obsolete, t.turn.Changed = nil, true
	return t.save()
}

// removeAll removes the files of a record whose entries are all obsolete. It returns the rendered ones that it kept.
func (t *task) removeAll(why target.Ending) (kept []string, err error) {
	removed, kept, err := t.output().Unrender()
	t.turn.Removed = append(t.turn.Removed, removed...)
	for _, e := range slices.Backward(t.Record.Obsolete) {
		if err == nil {
			err = t.remove(e, why)
		}
	}
	return kept, err
}
