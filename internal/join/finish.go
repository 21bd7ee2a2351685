package join

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// unfinished reports whether an accepted join has work left, or has been given some since.
func (t *task) unfinished() bool {
	current := t.record.Current
	if current == nil {
		return false
	}
	copies, changed := t.copies(current.Copies, t.record.Spent...)
	return current.Todo != journal.Todo{} || len(current.Retired) > 0 || changed || anyPending(copies) ||
		t.moved() || slices.ContainsFunc(current.Files, t.FS.Missing) || t.unrendered()
}

// moved reports whether the settings now ask for other files than the ones installed.
func (t *task) moved() bool {
	was := t.record.Current.Spec
	return was.Out != t.spec.Out || was.Owner != t.spec.Owner || !bytes.Equal(was.Options, t.spec.Options)
}

// resume carries on with whatever an accepted join has left to do.
func (t *task) resume(ctx context.Context) error {
	renewal := t.resumeRenewal(ctx)
	if renewal != nil {
		renewal = pending("its renewal is not finished", renewal)
	}
	return cmp.Or(t.carryOn(ctx), renewal)
}

func (t *task) carryOn(ctx context.Context) error {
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
	step, cancel := outlive(ctx, replyGrace, stepLimit)
	defer cancel()
	if err := t.install(step, session); err != nil {
		return err
	}
	var tidy, rendering, activation error
	if !current.Answer.RedeemedByAgent {
		tidy = t.settle(step, session)
	}
	// A unit is not restarted onto files that could not be made.
	rendering = t.render(step, session)
	if current.Answer.RedeemedByAgent && rendering == nil {
		activation = t.activate(ctx)
		step, cancel = outlive(ctx, replyGrace, stepLimit)
		defer cancel()
		tidy = t.settle(step, session)
	}
	// Settling may need the token, so that stays until it is done.
	if tidy == nil && !current.Todo.Settle {
		tidy = t.erase(step, session)
	}
	if !current.Answer.RedeemedByAgent && rendering == nil {
		activation = t.activate(ctx)
	}
	retiring := t.retire(ctx)
	if err := t.save(); err != nil {
		return err
	}
	if current.Answer.RedeemedByAgent {
		return cmp.Or(rendering, activation, tidy)
	}
	return cmp.Or(rendering, tidy, activation, retiring)
}

func (t *task) settle(ctx context.Context, session Session) error {
	current := t.record.Current
	if !current.Todo.Settle {
		return nil
	}
	before := current.Answer.Data
	if err := session.Settle(ctx, current.Answer); err != nil {
		if current.Answer.RedeemedByAgent {
			return err
		}
		return pending("the last exchange with the server is not done", err)
	}
	current.Todo.Settle = false
	if !bytes.Equal(before, current.Answer.Data) {
		current.Todo.Install, current.Todo.Activate = true, true
		return t.install(ctx, session)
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

func activates(spec config.Join, answer *journal.Grant) bool {
	return len(spec.Restart)+len(spec.Run)+len(answer.Units) > 0
}

// pending reports a failure that came after the credentials were installed.
func pending(what string, err error) error {
	cause := fault.Of(err)
	e := fault.New(fault.Pending, "joined, but %s: %w", what, err).Next("%s", cmp.Or(cause.Hint, "run again"))
	e.Temporary, e.RetryAfter = cause.Temporary, cause.RetryAfter
	return e
}
