package join

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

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
	return current != nil && !current.Answer.RedeemedByAgent && (current.Todo != journal.Todo{} || len(current.Retired) > 0)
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
