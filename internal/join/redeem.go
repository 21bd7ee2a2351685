package join

import (
	"context"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

const (
	// replyGrace is how long past the run's end a step that has begun may go on, and stepLimit bounds it.
	replyGrace = 3 * time.Second
	stepLimit  = 2 * time.Minute
	// remembered is how many digests of old tokens a record keeps.
	remembered = 32
)

// join spends the token, unless the claim turns out to have won already, and then finishes.
func (t *task) join(ctx context.Context, target Target) error {
	p, err := t.prepare(ctx, target)
	if fault.Is(err, fault.Refused) {
		attempt, job := t.job(target.Kind())
		if job.Resumed {
			attempt.Claim = job.Claim
		}
		return t.refused(attempt, err)
	} else if err != nil {
		return t.withoutToken(err)
	}
	defer p.Close()
	defer p.release()

	answer, err := p.Ask(ctx)
	if err == nil && answer == nil {
		answer, err = t.redeem(ctx, p)
	}
	if err != nil {
		return t.withoutToken(err)
	}
	p.release()
	t.accept(p.attempt, answer)
	if p.plan.Once && t.req.Timeout > 0 {
		return t.holdOn(ctx, p.Session)
	}
	return t.finish(ctx, p.Session)
}

// holdOn finishes with an answer that would die with this process, and so waits for a disk that has failed.
func (t *task) holdOn(ctx context.Context, session Session) (err error) {
	_ = retry.Do(ctx, t.log, func() error {
		if err = t.finish(ctx, session); t.unsaved == nil {
			return nil
		}
		return fault.New(fault.Local, "the server's answer is not saved, and is lost if this run ends: %w", t.unsaved).Retry()
	})
	return err
}

// withoutToken lets a machine that is joined stay so when a later token has vanished unspent.
func (t *task) withoutToken(err error) error {
	if !fault.Is(err, fault.NoToken) || t.record.Current == nil || t.record.Next == nil {
		return err
	}
	t.record.Next.Refusal = "the token was taken away before it was spent"
	return t.save()
}

func (t *task) redeem(ctx context.Context, p *prepared) (*journal.Grant, error) {
	if t.fresh == nil && t.record.Next != nil && t.record.Next.Token != "" {
		return nil, t.noToken(t.spec)
	}
	t.record.Next = p.attempt
	if err := t.save(); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, fault.New(fault.Unreachable, "stopped before the token was sent").Next("run again")
	}
	ctx, cancel := outlive(ctx, replyGrace, stepLimit)
	defer cancel()
	answer, refusal := p.Redeem(ctx)
	if !fault.Is(refusal, fault.Refused) {
		return answer, refusal
	}
	if answer, err := p.askAfterRefusal(ctx); err != nil || answer != nil {
		return answer, err
	}
	return nil, t.refused(p.attempt, refusal)
}

// refused keeps the claim. If it wins after all, the next run with this token or any other finds out.
func (t *task) refused(attempt *journal.Attempt, refusal error) error {
	attempt.Refusal = refusal.Error()
	t.record.Next, t.record.Refused = attempt, remember(t.record.Refused, attempt.Token)
	if err := t.save(); err != nil {
		t.log.Warn(err.Error())
	}
	if t.damage != nil {
		t.log.Warn("this machine may have spent that token itself: only the damaged journal would have told")
	}
	return refusal
}

// askAfterRefusal covers a token that was spent by our own earlier request, which the server may still be
// working on.
func (p *prepared) askAfterRefusal(ctx context.Context) (*journal.Grant, error) {
	for pause := 50 * time.Millisecond; ; pause *= 3 {
		answer, err := p.Ask(ctx)
		if err != nil || answer != nil || !p.resumed || pause > 2*time.Second || !retry.Sleep(ctx, pause) {
			return answer, err
		}
	}
}

// accept makes attempt the join's current one.
func (t *task) accept(attempt *journal.Attempt, answer *journal.Grant) {
	attempt.Claim, attempt.Answer = nil, answer
	attempt.Todo = journal.Todo{Install: true, Settle: true, Activate: true}
	if old := t.record.Current; old != nil {
		attempt.Files, attempt.Rendered = old.Files, old.Rendered
		if old.Kind == attempt.Kind && !t.inherited() {
			attempt.Retired = old.Retired
		}
		for _, c := range old.Copies {
			if c.State != journal.Erased && copyAt(attempt.Copies, c.Place) == nil {
				attempt.Copies = append(attempt.Copies, c)
			}
		}
	}
	t.record.Current, t.record.Next, t.record.Left = attempt, nil, nil
	t.record.Spent = remember(t.record.Spent, attempt.Token)
	t.changed = true
}

func remember(digests []string, digest string) []string {
	if digest == "" || slices.Contains(digests, digest) {
		return digests
	}
	return append(digests[max(0, len(digests)-remembered+1):], digest)
}
