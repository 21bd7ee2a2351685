package join

import (
	"context"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

const (
	// replyGrace is how long past the run's end a step that has begun may go on, and stepLimit bounds it.
	replyGrace = 3 * time.Second
	stepLimit  = 2 * time.Minute
	// answerRoom is held in the state folder for an answer that has yet to come.
	answerRoom = 48 << 10
	// remembered is how many digests of old tokens a record keeps.
	remembered = 32
)

// prepared is a session that is ready to spend its token.
type prepared struct {
	Session
	attempt *journal.Attempt
	plan    Plan
	// resumed is set when an earlier attempt may have sent this token.
	resumed bool
	// files are the ones that will be written, and held is the room on disk for them and for the answer.
	files []string
	held  []func()
}

func (p *prepared) release() {
	for _, release := range p.held {
		release()
	}
}

// prepare does all that can fail without spending. It writes nothing.
func (t *task) prepare(ctx context.Context, target Target) (*prepared, error) {
	if err := t.Activator.Check(t.spec); err != nil {
		return nil, err
	}
	attempt := &journal.Attempt{Kind: target.Kind(), Token: t.fresh.digest(), Instance: t.instance, Spec: t.spec}
	job := Job{Spec: t.spec, Token: t.fresh, Known: t.known(attempt.Kind), Log: t.log}
	if next := t.record.Next; next != nil && next.Kind == attempt.Kind {
		job.Resumed = t.fresh == nil || next.Token == attempt.Token
		if job.Resumed {
			attempt.Token, attempt.Copies = next.Token, next.Copies
		}
		if job.Resumed || !t.instance.Differs(next.Instance) {
			job.Claim = next.Claim
		}
	}
	attempt.Copies, _ = t.copies(attempt.Copies, attempt.Token)

	p := &prepared{attempt: attempt, resumed: job.Resumed}
	job.Reserve = func(files ...disk.File) error {
		for _, f := range files {
			p.files = append(p.files, f.Path)
		}
		if len(files) > 0 && files[0].Owner != nil && t.FS.ClosedTo(*files[0].Owner, files[0].Path) {
			t.log.Warn("the owner may not enter the folder of " + files[0].Path + ", and will not be able to read the credentials")
		}
		return t.reserve(p, files...)
	}
	draft, err := t.Journal.File(t.name, t.record)
	if err != nil {
		return nil, err
	}
	draft.Data = append(draft.Data, make([]byte, answerRoom)...)
	if err := t.reserve(p, draft); err != nil {
		return nil, err
	}
	if p.Session, err = target.Open(job); err == nil {
		if p.plan, err = p.Prepare(ctx); err == nil {
			attempt.Claim = p.plan.Claim
			return p, nil
		}
		p.Close()
	}
	p.release()
	return nil, err
}

func (t *task) reserve(p *prepared, files ...disk.File) error {
	release, err := t.FS.Reserve(files...)
	if err == nil {
		p.held = append(p.held, release)
	}
	return err
}

// join spends the token, unless the claim turns out to have won already, and then finishes.
func (t *task) join(ctx context.Context, target Target) error {
	p, err := t.prepare(ctx, target)
	if err != nil {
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
	return t.finish(ctx, p.Session)
}

// withoutToken lets a machine that is joined stay so when a later token has vanished unspent.
func (t *task) withoutToken(err error) error {
	if !fault.Is(err, fault.NoToken) || t.record.Current == nil || t.record.Next == nil {
		return err
	}
	t.record.Next.Refusal = "the token was taken away before it was spent"
	return t.save()
}

func (t *task) redeem(ctx context.Context, p *prepared) (*journal.Answer, error) {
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
	// The claim is kept. If it wins after all, the next run with this token or any other finds out.
	p.attempt.Refusal = refusal.Error()
	t.record.Refused = remember(t.record.Refused, p.attempt.Token)
	if err := t.save(); err != nil {
		t.log.Warn(err.Error())
	}
	return nil, refusal
}

// askAfterRefusal covers a token that was spent by our own earlier request, which the server may still be
// working on.
func (p *prepared) askAfterRefusal(ctx context.Context) (*journal.Answer, error) {
	for pause := 50 * time.Millisecond; ; pause *= 3 {
		answer, err := p.Ask(ctx)
		if err != nil || answer != nil || !p.resumed || pause > 2*time.Second || !retry.Sleep(ctx, pause) {
			return answer, err
		}
	}
}

// accept makes attempt the join's current one.
func (t *task) accept(attempt *journal.Attempt, answer *journal.Answer) {
	attempt.Claim, attempt.Answer = nil, answer
	attempt.Todo = journal.Todo{Install: true, Settle: true, Activate: true}
	if old := t.record.Current; old != nil {
		attempt.Files = old.Files
		for _, c := range old.Copies {
			if c.State != journal.Erased && copyAt(attempt.Copies, c.Place) == nil {
				attempt.Copies = append(attempt.Copies, c)
			}
		}
	}
	t.record.Current, t.record.Next = attempt, nil
	t.record.Spent = remember(t.record.Spent, attempt.Token)
	t.changed = true
}

func remember(digests []string, digest string) []string {
	if digest == "" || slices.Contains(digests, digest) {
		return digests
	}
	return append(digests[max(0, len(digests)-remembered+1):], digest)
}
