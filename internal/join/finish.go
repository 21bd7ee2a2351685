package join

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
)

// unfinished reports whether an accepted join has work left, or has been given some since.
func (t *task) unfinished() bool {
	current := t.record.Current
	if current == nil {
		return false
	}
	copies, changed := t.copies(current.Copies, t.record.Spent...)
	return current.Todo != journal.Todo{} || changed || anyPending(copies) ||
		t.moved() || slices.ContainsFunc(current.Files, t.FS.Missing)
}

// moved reports whether the settings now ask for other files than the ones installed.
func (t *task) moved() bool {
	was := t.record.Current.Spec
	return was.Out != t.spec.Out || was.Owner != t.spec.Owner || !bytes.Equal(was.Options, t.spec.Options)
}

func (t *task) resume(ctx context.Context) error {
	session, err := t.open(t.record.Current)
	if err != nil {
		return err
	}
	defer session.Close()
	return t.finish(ctx, session)
}

// finish takes an accepted join from its answer to the end. A step that fails holds up only those that
// depend on it.
func (t *task) finish(ctx context.Context, session Session) error {
	current := t.record.Current
	current.Copies, _ = t.copies(current.Copies, t.record.Spent...)
	if err := t.install(session); err != nil {
		return err
	}
	var early, late error
	if current.Answer.Deferred {
		early = t.activate(ctx)
	}
	tidy := t.tidy(ctx, session)
	if !current.Answer.Deferred {
		late = t.activate(ctx)
	}
	if err := t.save(); err != nil {
		return err
	}
	return cmp.Or(early, tidy, late)
}

// tidy kills the token and then erases it. Settling may need the token, so that stays until it is done.
func (t *task) tidy(ctx context.Context, session Session) error {
	ctx, cancel := outlive(ctx, replyGrace, stepLimit)
	defer cancel()
	if err := t.settle(ctx, session); err != nil {
		return err
	}
	return t.erase(ctx, session)
}

// install makes the answer durable, and then the files. When only restoring, it leaves alone the files that
// are there: they are the user's to edit.
func (t *task) install(session Session) error {
	current := t.record.Current
	restoring := !current.Todo.Install && !t.moved()
	if restoring && !slices.ContainsFunc(current.Files, t.FS.Missing) {
		current.Spec = t.spec
		// The run that wrote this record may have died before syncing it, and the token is about to go.
		return t.save()
	}
	// The answer goes first, whatever else is wrong: it may be all that there is to show for the token. If it
	// cannot be saved, the files are the next best place for it.
	var unsaved error
	if current.Todo.Install {
		if unsaved = t.save(); unsaved != nil {
			unsaved = t.save()
		}
	}
	files, err := session.Files(current.Answer)
	if err != nil {
		return cmp.Or(unsaved, err)
	}
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = f.Path
	}
	if restoring {
		files = slices.DeleteFunc(files, func(f disk.File) bool { return !t.FS.Missing(f.Path) })
	}
	if !current.Todo.Install {
		// Changed files call for activation, and a crash must not lose that.
		current.Todo.Activate = true
		if err := t.save(); err != nil {
			return err
		}
	}
	if _, err := t.FS.Write(files...); err != nil || unsaved != nil {
		return cmp.Or(unsaved, err)
	}
	current.Files, current.Spec, current.Todo.Install = paths, t.spec, false
	t.changed = true
	return nil
}

func (t *task) settle(ctx context.Context, session Session) error {
	current := t.record.Current
	if !current.Todo.Settle {
		return nil
	}
	before := current.Answer.Data
	if err := session.Settle(ctx, current.Answer); err != nil {
		if current.Answer.Deferred {
			return err
		}
		return pending("the last exchange with the server is not done", err)
	}
	current.Todo.Settle = false
	if !bytes.Equal(before, current.Answer.Data) {
		current.Todo.Install, current.Todo.Activate = true, true
		return t.install(session)
	}
	return nil
}

func (t *task) activate(ctx context.Context) error {
	current := t.record.Current
	if current.Todo.Activate && activates(t.spec, current.Answer) {
		// A hook may take long, or ask for the status, or reboot.
		if err := t.save(); err != nil {
			return err
		}
		spec := t.spec
		if spec.Restart == nil && spec.Run == nil {
			spec.Usual = current.Answer.Units
		}
		if err := t.Activator.Activate(ctx, spec, current.Answer.Details); err != nil {
			return pending("activation failed", err)
		}
	}
	current.Todo.Activate = false
	return nil
}

func activates(spec config.Join, answer *journal.Answer) bool {
	return len(spec.Restart)+len(spec.Run)+len(answer.Units) > 0
}

// pending reports a failure that came after the credentials were installed.
func pending(what string, err error) error {
	cause := fault.Of(err)
	e := fault.New(fault.Pending, "joined, but %s: %w", what, err).Next("%s", cmp.Or(cause.Hint, "run again"))
	e.Temporary, e.RetryAfter = cause.Temporary, cause.RetryAfter
	return e
}
