package join

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
)

// ErrNotDue is a [Renewer]'s answer when the server's clock shows that ours is fast.
var ErrNotDue = errors.New("this machine's clock is ahead of the server's, by which nothing is due")

// Renewer is a session whose credentials can be made to last with no new token. Its job's Claim is that of a
// renewal which may have reached the server.
type Renewer interface {
	// Term touches no network.
	Term(attempt *journal.Attempt) (Term, error)
	// Propose proves the server and changes nothing. A claim, if it returns one, is durable before Renew.
	Propose(ctx context.Context, answer *journal.Answer, force bool) (claim json.RawMessage, err error)
	// Renew leaves answer as it is. It is called again, after Propose, whenever its outcome was unclear.
	Renew(ctx context.Context, answer *journal.Answer) (Renewal, error)
}

// Term says when credentials are to be renewed, or else why they never are.
type Term struct {
	Due   time.Time
	Never string
}

// Renewal is what a [Renewer] got.
type Renewal struct {
	Answer *journal.Answer
	// Reissued is set when the credentials are others than before, and Overlaps when the old ones still work.
	Reissued, Overlaps bool
	// Last is why there can be no further renewal, if so.
	Last error
}

// Outcome is what `renew` did for a join.
type Outcome string

// The outcomes.
const (
	Renewed        Outcome = "renewed"
	NotDue         Outcome = "not-due"
	NothingToRenew Outcome = "nothing-to-renew"
	NotRenewed     Outcome = "not-renewed"
)

// Renew renews the credentials that are due, or with force all that can be, and finishes any renewal that was
// interrupted. It spends no token.
func (e *Engine) Renew(ctx context.Context, req Request, force bool) ([]Report, error) {
	joined, err := e.recorded(func(r *journal.Record) bool { return r.Current != nil })
	if err = cmp.Or(err, e.checkNames(req.Names, joined)); err != nil {
		return nil, err
	}
	if len(req.Names) == 0 {
		req.Names = joined
	}
	// A pass that only finishes what the last one began must not force another renewal.
	renewed := map[string]bool{}
	return e.tend(ctx, req, func(t *task, ctx context.Context) Report {
		term, err := t.renew(ctx, force && !renewed[t.name])
		renewed[t.name] = renewed[t.name] || t.renewed
		r := t.report(err)
		switch r.Due = term.Due; {
		case renewed[t.name]:
			r.Outcome = Renewed
		case errors.Is(err, ErrNotDue):
			r.Outcome, r.Notes, r.Err = NotDue, append(r.Notes, err.Error()), nil
		case err != nil && term.Never == "" && (force || !time.Now().Before(term.Due)):
			r.Outcome = NotRenewed
		case term.Never != "":
			r.Outcome, r.Notes = NothingToRenew, append(r.Notes, term.Never)
		default:
			r.Outcome = NotDue
		}
		return r
	})
}

// renew returns the term as it stands afterwards.
func (t *task) renew(ctx context.Context, force bool) (Term, error) {
	due := func(term Term) bool { return term.Never == "" && (force || !time.Now().Before(term.Due)) }
	// Most runs end here, with no lock, no write and no connection.
	if term, err := t.term(); err != nil || !t.owesRenewal() && !due(term) {
		return term, err
	}
	unlock, err := t.acquire(ctx)
	if err != nil {
		return Term{}, err
	}
	defer unlock()
	// A hook that keeps failing must not cost the machine its credentials.
	var unfinished error
	if t.owesRenewal() {
		current := t.record.Current
		if err := t.resumeRenewal(ctx); err != nil {
			return Term{}, err
		}
		installing := len(current.Kept) > 0
		if unfinished = t.carryOn(ctx); current.Todo.Install {
			return Term{}, unfinished
		}
		t.renewed = t.renewed || installing
	}
	term, err := t.term()
	if err != nil || t.renewed || !due(term) {
		return term, cmp.Or(err, unfinished)
	}
	was := t.record.Current.Answer
	last := t.rotate(ctx, force)
	if t.record.Current.Answer == was {
		return term, last
	}
	err = t.carryOn(ctx)
	term, _ = t.term() // it was read a moment ago
	return term, cmp.Or(last, err)
}

// owesRenewal reports whether there are steps left that a renewal may have begun. Files that are merely missing
// or edited are left to `join`, as a timer should not undo what the user is doing.
func (t *task) owesRenewal() bool {
	current := t.record.Current
	return current != nil && !current.Answer.Deferred && (current.Todo != journal.Todo{} || len(current.Retired) > 0)
}

func (t *task) term() (Term, error) {
	current := t.record.Current
	switch {
	case current == nil:
		return Term{Never: "it has been left"}, nil
	case t.inherited():
		return Term{Never: "the identity is that of the machine that this one was copied from"}, nil
	}
	session, err := t.openCurrent(false)
	if err != nil {
		return Term{}, err
	}
	defer session.Close()
	if renewer, ok := session.(Renewer); ok {
		return renewer.Term(current)
	}
	return Term{Never: "its server has no way to extend or replace these credentials"}, nil
}

// rotate gets new credentials, or more time for the old, as far as the journal.
func (t *task) rotate(ctx context.Context, force bool) error {
	if err := t.identified(); err != nil {
		return err
	}
	session, err := t.openCurrent(false)
	if err != nil {
		return err
	}
	defer session.Close()
	renewer, ok := session.(Renewer)
	if !ok {
		return fault.New(fault.Local, "the journal holds a renewal that this tokenjoin cannot finish").Next("upgrade tokenjoin")
	}
	current := t.record.Current
	before, err := session.Files(current.Answer)
	if err != nil {
		return err
	}
	renewal, err := t.exchange(ctx, renewer, before, force)
	if err != nil {
		// After a clear no, a boot need not try again. The claim stays, as it may be the only copy of a key.
		if current.Todo.Renew && (fault.Is(err, fault.Refused) || fault.Is(err, fault.Usage) || fault.Is(err, fault.NoToken)) {
			current.Todo.Renew = false
			return cmp.Or(t.save(), err)
		}
		return err
	}
	if renewal.Answer == nil {
		return renewal.Last
	}
	if renewal.Overlaps {
		current.Retired = append(current.Retired, current.Answer)
	}
	current.Answer, current.Renewal = renewal.Answer, nil
	current.Todo.Renew, current.Todo.Render, current.Todo.Install = false, true, current.Todo.Install || renewal.Reissued
	if renewal.Reissued {
		after, _ := session.Files(current.Answer) // installing says what is wrong
		current.Kept = unchanged(before, after)
	}
	t.renewed = renewal.Last == nil
	return renewal.Last
}

// exchange tells the server nothing until the claim is durable and the files are known to fit.
func (t *task) exchange(ctx context.Context, renewer Renewer, files []disk.File, force bool) (Renewal, error) {
	current := t.record.Current
	claim, err := renewer.Propose(ctx, current.Answer, force)
	if err != nil {
		return Renewal{}, err
	}
	// With no claim, more time for the same credentials is worth having even on a full disk.
	if claim != nil {
		record, err := t.Journal.File(t.name, t.record)
		if err != nil {
			return Renewal{}, err
		}
		record.Data = append(record.Data, make([]byte, answerRoom)...)
		drafts := []disk.File{record}
		for _, f := range files {
			f.Data = append(slices.Clone(f.Data), '\n') // one that needs no change would prove nothing
			drafts = append(drafts, f)
		}
		release, err := t.FS.Reserve(drafts...)
		if err != nil {
			return Renewal{}, err
		}
		defer release()
		current.Renewal, current.Todo.Renew = claim, true
		if err := t.save(); err != nil {
			return Renewal{}, err
		}
	}
	ctx, cancel := outlive(ctx, replyGrace, stepLimit)
	defer cancel()
	return renewer.Renew(ctx, current.Answer)
}

// unchanged lists the files that a renewal has no reason to write, and that the user may have edited.
func unchanged(before, after []disk.File) (paths []string) {
	for _, f := range after {
		if slices.ContainsFunc(before, func(was disk.File) bool { return was.Path == f.Path && bytes.Equal(was.Data, f.Data) }) {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

// resume carries on with whatever an accepted join has left to do.
func (t *task) resume(ctx context.Context) error {
	renewal := t.resumeRenewal(ctx)
	if renewal != nil {
		renewal = pending("its renewal is not finished", renewal)
	}
	return cmp.Or(t.carryOn(ctx), renewal)
}

func (t *task) resumeRenewal(ctx context.Context) error {
	current := t.record.Current
	if t.inherited() {
		current.Todo.Renew, current.Retired = false, nil // those are for the original to finish
	}
	if !current.Todo.Renew {
		return nil
	}
	return t.rotate(ctx, true)
}

// retire revokes the credentials that renewals have replaced, once nothing here is left using them.
func (t *task) retire(ctx context.Context) error {
	current := t.record.Current
	if len(current.Retired) == 0 || current.Todo.Activate || current.Todo.Render {
		return nil
	}
	ctx, cancel := outlive(ctx, replyGrace, stepLimit)
	defer cancel()
	// The journal must not be left saying that the files are still to be written.
	if err := cmp.Or(t.identified(), t.save()); err != nil {
		return err
	}
	for len(current.Retired) > 0 {
		left, err := t.revoke(ctx, current.Retired[0], false)
		if err != nil {
			return pending("the credentials from before the renewal are not revoked yet", err)
		}
		for _, chore := range left {
			current.Answer.Notes = append(current.Answer.Notes, "from before the renewal: "+chore.String())
		}
		current.Retired = current.Retired[1:]
	}
	return nil
}
