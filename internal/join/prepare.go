package join

import (
	"cmp"
	"context"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// answerRoom is held in the state folder for an answer that has yet to come.
const answerRoom = 48 << 10

// prepared is a session that is ready to spend its token.
type prepared struct {
	Session
	attempt *journal.Attempt
	plan    Plan
	// resumed is set when an earlier attempt may have sent this token.
	resumed bool
	room
}

// room is the space on disk that is held for the answer and the files. It is taken while the server is
// being reached.
type room struct {
	files []string

	wg   sync.WaitGroup
	mu   sync.Mutex
	held []func()
	err  error
}

// reserve calls failed if the files cannot be written, so that nobody waits for a server in vain.
func (r *room) reserve(fs *disk.FS, failed func(), files ...disk.File) {
	r.wg.Go(func() {
		release, err := fs.Reserve(files...)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.err = cmp.Or(r.err, err); err != nil {
			failed()
			return
		}
		r.held = append(r.held, release)
	})
}

func (r *room) wait() error {
	r.wg.Wait()
	return r.err
}

func (r *room) release() {
	for _, release := range r.held {
		release()
	}
}

// recordDraft is as large as the record may be once the server has answered.
func (t *task) recordDraft() (disk.File, error) {
	draft, err := t.Journal.File(t.name, t.record)
	draft.Data = append(draft.Data, make([]byte, answerRoom)...)
	return draft, err
}

// job describes the attempt that is about to be made, to the journal and to the target.
func (t *task) job(kind string) (*journal.Attempt, Job) {
	attempt := &journal.Attempt{Kind: kind, Token: t.fresh.digest(), Instance: t.instance, Spec: t.spec}
	job := Job{Spec: t.spec, Token: t.fresh}
	if next := t.record.Next; next != nil && next.Kind == kind {
		job.Resumed = t.fresh == nil || next.Token == attempt.Token
		if job.Resumed {
			attempt.Token, attempt.Copies, job.Refused = next.Token, next.Copies, next.Refusal != ""
		}
		if job.Resumed || !t.instance.Differs(next.Instance) {
			job.Claim = next.Claim
		}
	}
	attempt.Copies, _ = t.copies(attempt.Copies, attempt.Token)
	return attempt, job
}

// prepare does all that can fail without spending. It writes nothing.
func (t *task) prepare(ctx context.Context, target Target) (*prepared, error) {
	for _, ignored := range t.ignored {
		t.warnOnce("ignored " + ignored)
	}
	others := t.withTokens(ctx)
	if err := t.offeredTwice(others); err != nil {
		return nil, err
	}
	if err := t.misnamed(others); err != nil {
		return nil, err
	}
	if err := t.Activator.Check(t.spec); err != nil {
		return nil, err
	}
	rendered, err := t.drafts()
	if err != nil {
		return nil, err
	}
	draft, err := t.recordDraft()
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempt, job := t.job(target.Kind())
	p := &prepared{attempt: attempt, resumed: job.Resumed}
	job.Reserve = func(files ...disk.File) {
		for _, f := range files {
			p.files = append(p.files, f.Path)
		}
		if len(files) > 0 && files[0].Owner != nil && t.FS.ClosedTo(*files[0].Owner, files[0].Path) {
			t.log.Warn("the owner may not enter the folder of " + files[0].Path + ", and will not be able to read the credentials")
		}
		p.reserve(t.FS, cancel, files...)
	}
	if p.Session, err = t.start(target, job); err != nil {
		return nil, err
	}
	p.reserve(t.FS, cancel, append(rendered, draft)...)
	p.plan, err = p.Prepare(ctx)
	var collision error
	if !p.resumed || job.Refused { // a token that may be spent is seen to its end
		collision = t.collision(target, p.files, others)
	}
	if err = cmp.Or(p.wait(), t.clash(p.files), collision, err); err != nil {
		p.Close()
		p.release()
		return nil, err
	}
	for _, f := range rendered {
		p.files = append(p.files, f.Path)
	}
	attempt.Claim = p.plan.Claim
	return p, nil
}
