package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
)

// Join makes every join that is configured or offered a token, and finishes whatever an earlier run left undone. The
// error is for a failure that belongs to no one join.
func (e *Engine) Join(ctx context.Context, req Request) ([]report.Report, error) {
	return e.forEachJoin(ctx, req, schedule.AwaitTokens, func(t *task, ctx context.Context) report.Report {
		return t.report(ctx, t.join(ctx))
	})
}

func (t *task) join(ctx context.Context) error {
	revoking, err := t.Journal.Revocations(t.Name)
	if err != nil {
		return err
	}
	// Most boots end here, with no lock, no write and no connection.
	busy := func(e *journal.Entry) bool { return t.unfinished(ctx, e) || e.Grant.Expired() }
	if t.nextExchange() == nil && !t.Record.Leaving() && !slices.ContainsFunc(t.Record.Pending, t.resumable) &&
		!slices.ContainsFunc(t.Record.Active, busy) && revoking == "" {
		return t.idle()
	}
	if err := t.turn.After(t.Settings().After); err != nil {
		return err
	}
	if err := t.lock(ctx); err != nil {
		return err
	}
	if t.unread != nil {
		path, err := t.writer.SetAside(t.Name)
		if err != nil {
			return err
		}
		t.turn.WarnOnce(t.unread.Error() + "; starting a new one, and keeping that as " + path)
	}
	if err := t.clearOut(ctx); err != nil {
		return err
	}
	// What is owed to the last token comes before the next, and does not hold it up.
	unfinished := t.resume(ctx)
	if e := t.nextExchange(); e != nil && t.writer != nil {
		return t.spend(ctx, e)
	}
	if revoking != "" && t.writer != nil {
		err := t.resumeLeave(ctx, revoking)
		if t.Record.Left != nil {
			unfinished = nil
		}
		unfinished = worse(unfinished, err)
	}
	for _, e := range slices.Clone(t.Record.Active) {
		if e.Grant.Expired() && t.writer != nil {
			unfinished = worse(unfinished, t.revive(ctx, e))
		}
	}
	return cmp.Or(unfinished, t.idle())
}

// idle is the outcome of a join that has nothing to spend.
func (t *task) idle() error {
	if t.TokenErr == nil && !t.Record.Granted() {
		return t.NoToken()
	}
	return t.TokenErr
}

// resumable reports whether a pending entry can be taken further with no token.
func (t *task) resumable(e *journal.Entry) bool {
	if e.Renews {
		return e.Refusal == "" && !t.Cloned(e) // a copy leaves it for the original to finish
	}
	return e.Grant != nil
}

// resume carries on with all that an earlier run left undone.
func (t *task) resume(ctx context.Context) (failure error) {
	for _, e := range slices.Clone(t.Record.Pending) {
		if !t.resumable(e) || !slices.Contains(t.Record.Pending, e) {
			continue
		}
		if e.Renews {
			failure = worse(failure, pending("its renewal is not finished", t.finishRenewal(ctx, e)))
		} else {
			failure = worse(failure, t.promote(ctx, e))
		}
	}
	for _, e := range slices.Clone(t.Record.Active) {
		if t.unfinished(ctx, e) {
			failure = worse(failure, t.finish(ctx, e))
		}
	}
	return failure
}

// nextExchange returns the entry for the token or the login to try, or nil if there is no reason to ask any server.
func (t *task) nextExchange() *journal.Entry {
	switch interrupted := t.Record.Interrupted(); {
	case t.TokenErr != nil:
		return nil
	case t.Fresh != nil:
		return t.newEntry(t.Fresh.Type(), t.Fresh.Digest())
	case interrupted != nil: // the token is gone, but its claim may have won
		return t.newEntry(interrupted.Type, interrupted.Token)
	}
	return t.login()
}

// login returns the entry for a login with no token, if one is called for. One that has worked before is made again
// when its result has run out, or belongs to the machine that this one was copied from.
func (t *task) login() *journal.Entry {
	newest, left := t.Record.Newest(), t.Record.Left
	wanted := !t.Record.Granted() || newest != nil && newest.Token == "" && (newest.Grant.Expired() || t.Cloned(newest))
	// The very machine that has left stays away, until the user names the join.
	if left != nil && !t.Cloned(&journal.Entry{Machine: left.Machine}) && !slices.Contains(t.req.Names, t.Name) {
		wanted = false
	}
	if !wanted {
		return nil
	}
	if kind, plan := t.Login(); plan.Tokenless && t.Record.Unproven(kind) == nil {
		return t.newEntry(kind, "")
	}
	return nil
}

// canLogIn reports whether the join can get credentials of its own with no token.
func (t *task) canLogIn() bool {
	_, plan := t.Login()
	return plan.Tokenless && !plan.SharesKey
}

// spend makes an exchange, and then any other that was waiting behind it.
func (t *task) spend(ctx context.Context, e *journal.Entry) error {
	err := t.exchange(ctx, e)
	if t.MoreTokens && (err == nil || fault.Is(err, fault.Refused)) {
		if t.FindTokens(ctx); t.Fresh == nil {
			return cmp.Or(t.TokenErr, err)
		}
		e = t.nextExchange()
		err = t.exchange(ctx, e)
	}
	if e.Token != "" && e.Refusal != "" {
		if t.unread != nil {
			t.turn.WarnOnce("this machine may have spent that token itself: only the damaged journal would have told")
		}
		// A dead token, which may be impossible to remove, must not keep out a join that can do without one.
		if login := t.login(); login != nil {
			if failure := t.exchange(ctx, login); login.Grant != nil || fault.IsTemporary(failure) {
				t.turn.WarnOnce("logging in without the token, which was refused: " + err.Error())
				t.FindTokens(ctx)
				return failure
			}
		}
	}
	return err
}

// revive deals with a credential that has expired by this machine's clock. Only its server can tell whether it has.
func (t *task) revive(ctx context.Context, e *journal.Entry) error {
	dead := t.verify(ctx, e)
	if !fault.Is(dead, fault.Refused) {
		return dead
	}
	if _, err := t.due(e, true); err == nil && t.renew(ctx, e, true) == nil {
		return t.finish(ctx, t.Record.ActiveOf(e.Type))
	}
	return dead
}
