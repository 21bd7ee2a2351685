package join

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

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
		record, err := t.recordDraft()
		if err != nil {
			return Renewal{}, err
		}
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
