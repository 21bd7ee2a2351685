package join

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// Parting is how to leave.
type Parting struct {
	// All stands for the name of every join. Without it or any name, there may be only one.
	All bool
	// Local tells no server.
	Local bool
}

// Leave gives up identities, and removes what was written for them.
func (e *Engine) Leave(ctx context.Context, req Request, how Parting) ([]Report, error) {
	if err := e.checkAccounted(req.Names); err != nil {
		return nil, err
	}
	known, err := e.recorded(func(r *journal.Record) bool { return holds(r) || r.Left != nil })
	if err == nil && len(known) == 0 {
		err = e.checkNoOrphans(ctx, req.Config)
	}
	if err = cmp.Or(err, e.checkNames(req.Names, known)); err != nil {
		return nil, err
	}
	if len(req.Names) == 0 {
		if req.Names, err = e.recorded(holds); err != nil {
			return nil, err
		}
		if len(req.Names) > 1 && !how.All {
			return nil, fault.New(fault.Usage, "this machine has several joins: %s", strings.Join(req.Names, ", ")).
				Next("name those to leave, or pass --all; nothing was changed")
		}
		if len(req.Names) == 0 || how.All {
			req.Names = known
		}
	}
	return e.tend(ctx, req, func(t *task, ctx context.Context) Report {
		err := t.leave(ctx, how.Local)
		r := t.report(err)
		if r.Removed = t.removed; err == nil && t.record.Left != nil {
			t.describeLeft(&r)
		}
		return r
	})
}

// checkAccounted keeps a join whose credentials no record knows of from passing for one that has been left.
func (e *Engine) checkAccounted(names []string) error {
	empty, err := e.recorded(func(r *journal.Record) bool { return r.Current == nil })
	for _, name := range empty {
		if _, unread := e.Journal.Load(name); unread != nil || len(names) > 0 && !slices.Contains(names, name) {
			continue // an unreadable record is reported with its join
		}
		if _, err := e.Journal.LoadWhole(name); err != nil {
			return fault.New(fault.Local, "%w", err).Next("nothing says which identity is this join's; remove it on the server, and its files and that journal by hand")
		}
	}
	return err
}

// holds reports whether a record has credentials, or may have won some.
func holds(r *journal.Record) bool {
	return r.Current != nil || r.Next != nil && r.Next.Refusal == "" || r.Left != nil && r.Left.Attempt != nil
}

func (t *task) leave(ctx context.Context, local bool) error {
	if !holds(t.record) {
		return nil
	}
	unlock, err := t.acquire(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if last := latest(t.record); last != nil {
		if err := t.depart(ctx, last, local); err != nil {
			return err
		}
	}
	return t.clearOut(ctx)
}

// depart deals with the server, and then records that the join is over. Until then no file is touched.
func (t *task) depart(ctx context.Context, last *journal.Attempt, local bool) error {
	record, current := t.record, t.record.Current
	left := &journal.Departure{Kind: last.Kind, Instance: t.instance, Attempt: current}
	if last != current {
		if !local {
			return fault.New(fault.Usage, "the join was interrupted, and may have won an identity that it does not know of yet").
				Next("run `tokenjoin` to finish it and then leave, or pass --local")
		}
		left.Chores = []journal.ManualStep{{What: "an interrupted join may have spent its token; look for its identity on the server, or cancel the token"}}
		record.Spent = remember(record.Spent, last.Token)
	}
	if current != nil {
		chores, err := t.giveUp(ctx, local)
		if err != nil {
			cause := fault.Of(err)
			return cause.Next("%s. Nothing was removed; --local leaves without telling the server", cmp.Or(cause.Hint, "run again"))
		}
		left.Chores, left.Copies = append(left.Chores, chores...), current.Copies
	}
	record.Current, record.Next, record.Left, t.changed = nil, nil, left, true
	return t.save()
}

func (t *task) giveUp(ctx context.Context, local bool) (chores []journal.ManualStep, err error) {
	current, inherited := t.record.Current, t.inherited()
	current.Copies, _ = t.copies(current.Copies, t.record.Spent...)
	end := t.chores
	if !local && !inherited {
		if err := t.identified(); err != nil {
			return nil, err
		}
		t.eraseWhileAble(ctx)
		end = func(answer *journal.Grant) ([]journal.ManualStep, error) { return t.revoke(ctx, answer, true) }
	}
	for _, answer := range append([]*journal.Grant{current.Answer}, current.Retired...) {
		more, err := end(answer)
		if err != nil {
			return nil, err
		}
		for _, chore := range more {
			if inherited {
				chore.What = "this machine is a copy, so only once the original is gone: " + chore.What
			}
			if !slices.Contains(chores, chore) {
				chores = append(chores, chore)
			}
		}
	}
	return chores, nil
}

// eraseWhileAble is the last chance for a copy of the token that only the joined server can erase.
func (t *task) eraseWhileAble(ctx context.Context) {
	if current := t.record.Current; anyPending(current.Copies) && !current.Todo.Settle {
		if session, err := t.open(current); err == nil {
			_ = t.erase(ctx, session) // each copy says what became of it
			session.Close()
		}
	}
}

// about returns the current attempt as it was when it held answer.
func (t *task) about(answer *journal.Grant) *journal.Attempt {
	attempt := *t.record.Current
	attempt.Answer = answer
	return &attempt
}

func (t *task) chores(answer *journal.Grant) ([]journal.ManualStep, error) {
	session, err := t.openCurrent(true)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if leaver, ok := session.(Leaver); ok {
		return leaver.Chores(t.about(answer))
	}
	return nil, nil
}

func (t *task) revoke(ctx context.Context, answer *journal.Grant, leaving bool) ([]journal.ManualStep, error) {
	session, err := t.openCurrent(leaving)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if revoker, ok := session.(Revoker); ok {
		return revoker.Revoke(ctx, t.about(answer))
	}
	return t.chores(answer)
}

// leaving reports whether a join that is over still has files.
func (t *task) leaving() bool { return t.record.Left != nil && t.record.Left.Attempt != nil }

// clearOut removes those files, and then the journal's copy of the credentials.
func (t *task) clearOut(ctx context.Context) error {
	if !t.leaving() {
		return nil
	}
	left := t.record.Left
	for i, c := range left.Copies {
		if c.State == journal.Pending && t.onDisk(c.Place.Source) {
			left.Copies[i], _ = t.eraseAt(ctx, c.Place, Erasure{Spent: t.among(t.record.Spent)}) // the copy says what went wrong
		}
	}
	known, err := t.known(left.Attempt.Kind)
	if err != nil {
		return err
	}
	if t.removed, left.Kept, err = t.uninstall(left.Attempt, Job{Known: known, Leaving: true}); err != nil {
		return err
	}
	left.Attempt, t.changed = nil, true
	return t.save()
}

// staysAway reports whether a login is held back because this very machine has left. Naming the join undoes that.
func (t *task) staysAway() bool {
	left := t.record.Left
	return left != nil && !t.instance.Differs(left.Instance) && !slices.Contains(t.req.Names, t.name)
}

func (t *task) describeLeft(r *Report) {
	left := t.record.Left
	*r = Report{Name: r.Name, Kind: left.Kind, State: Left, Chores: left.Chores, Changed: r.Changed, Removed: r.Removed, Err: r.Err}
	r.Copies = slices.DeleteFunc(slices.Clone(left.Copies), func(c journal.Copy) bool { return c.State == journal.Erased })
	for _, path := range left.Kept {
		if !t.FS.Missing(path) {
			r.Notes = append(r.Notes, KeptNote(path))
		}
	}
	if t.leaving() {
		r.Notes = append(r.Notes, "its files are not all removed; `tokenjoin leave` carries on")
	}
	if t.fresh != nil {
		r.Notes = append(r.Notes, "a fresh token is on offer, with which the next run joins again")
	} else if target, err := t.target(left.Kind); err == nil && target.Tokenless(t.spec) {
		r.Notes = append(r.Notes, "it needs no token, but joins again only by `tokenjoin join "+t.name+"`")
	}
}
