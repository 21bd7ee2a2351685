package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// The server of an earlier token may be gone for good. Each run gives it so long, and so many runs try.
const (
	revokeLimit = 5 * time.Second
	revokeTries = 12
)

// replacedBy lists the obsolete entries that an active one has to clear away.
func (t *task) replacedBy(e *journal.Entry) []*journal.Entry {
	return slices.DeleteFunc(slices.Clone(t.Record.Obsolete), func(old *journal.Entry) bool {
		// Revoking would also end the leases of secrets that e has yet to read for itself.
		return old.Type != e.Type || e.Todo.Complete && old.Todo.Revoke && !old.Grant.Expired()
	})
}

// retire removes the files of the credentials that e has replaced, and revokes them.
func (t *task) retire(ctx context.Context, e *journal.Entry) error {
	replaced := t.replacedBy(e)
	if len(replaced) == 0 {
		return nil
	}
	// The journal must not be left saying that the new files are still to be written.
	if err := cmp.Or(t.identified(), t.save()); err != nil {
		return err
	}
	for _, old := range replaced {
		if err := t.remove(old, target.Replaced); err != nil {
			return pending("the files from before are not all removed", err)
		}
		if old.Todo.Revoke && t.Origin(old) != machine.Copy && !t.sameCredential(old, e) {
			err := t.revoke(ctx, old, target.Replaced, old.Token != e.Token)
			if err != nil && (old.Token == e.Token || t.writer == nil) {
				return pending("the credentials from before the renewal are not revoked yet", err)
			} else if err != nil {
				t.turn.WarnOnce("the credentials from before are not revoked: " + err.Error())
				if old.Todo.FailedRevocations++; fault.IsTemporary(err) && old.Todo.FailedRevocations < revokeTries {
					continue
				} else if err := t.leaveToOperator(old, target.Replaced); err != nil {
					return err
				}
			}
		}
		t.Record.Drop(old)
	}
	return nil
}

// takeBack undoes what was handed to an agent before e, since the agent reads its state only when it is activated.
func (t *task) takeBack(_ context.Context, e *journal.Entry) error {
	for _, old := range t.replacedBy(e) {
		if old.Grant.RedeemedByAgent && e.Todo.Activate {
			if err := t.remove(old, target.Replaced); err != nil {
				return err
			}
		}
	}
	return nil
}

// identified fails if this machine could be a copy without knowing it.
func (t *task) identified() error {
	if t.Inventory.Partial {
		return fault.New(fault.Unreachable,
			"cannot tell whether this machine is a copy, since a source did not answer").
			Next("run again")
	}
	return nil
}

// ending loads a credential whose life is over.
func (t *task) ending(e *journal.Entry, why target.Ending) (target.Credential, error) {
	return t.load(e, func(job *target.Job) {
		// The config may say better how to reach the server, but only the entry knows where its files are.
		settings := e.Settings
		if e.Todo.Revoke && (job.Settings.Target == e.Kind || job.Settings.Target == settings.Target) {
			settings, settings.Out = job.Settings, e.Settings.Out
		}
		settings.Addresses = job.Settings.Addresses
		settings.Owner = "" // who may be gone by now; a file that is edited keeps its owner
		job.Settings, job.Ending = settings, why
	})
}

// revoke ends a credential on its server, and notes what is left for an operator. A copy of a machine must not end
// the original's. With hurry, a server that does not answer is soon given up on.
func (t *task) revoke(ctx context.Context, e *journal.Entry, why target.Ending, hurry bool) error {
	if t.Cloned(e) {
		return t.leaveToOperator(e, why)
	}
	c, err := t.ending(e, why)
	if err != nil {
		return err
	}
	defer c.Close()
	asking, cancel := retry.Outlive(ctx)
	defer cancel()
	if hurry {
		defer time.AfterFunc(revokeLimit, cancel).Stop()
	}
	var steps []journal.ManualStep
	err = t.askServer(ctx, e, func() (err error) {
		steps, err = c.Revoke(asking)
		return err
	})
	t.revoked = t.revoked || !errors.Is(err, pinned.ErrUnreached) && !errors.Is(err, pinned.ErrUnproven)
	t.Record.AddManualSteps(steps...)
	return err
}

func (t *task) leaveToOperator(e *journal.Entry, why target.Ending) error {
	c, err := t.ending(e, why)
	if err != nil {
		return err
	}
	defer c.Close()
	steps, err := c.ManualSteps()
	for _, step := range steps {
		if t.Cloned(e) {
			step.What = "if this machine is a copy, then only once the original is gone: " + step.What
		}
		t.Record.AddManualSteps(step)
	}
	return err
}

// remove undoes on disk what was done for an obsolete entry, but for what the join's other credentials use.
func (t *task) remove(e *journal.Entry, why target.Ending) error {
	inUse := func(path string) bool {
		// A disk that fails one of the two look-ups must not make a path differ from itself.
		same := func(used string) bool { return used == path || t.FS.Identify(used) == t.FS.Identify(path) }
		return slices.ContainsFunc(slices.Concat(t.Record.Active, t.Record.Pending), func(live *journal.Entry) bool {
			return slices.ContainsFunc(live.Files, same)
		})
	}
	recorded := *e
	recorded.Todo.Revoke = false
	c, err := t.ending(&recorded, why)
	if err != nil {
		return err
	}
	defer c.Close()
	var leftovers []string
	for _, path := range e.Files {
		leftovers = append(leftovers, disk.Leftover(path))
	}
	removed, err := t.FS.RemoveAll(leftovers...)
	if t.turn.Removed = append(t.turn.Removed, removed...); err == nil {
		removed, err = c.Remove(inUse)
		t.turn.Removed = append(t.turn.Removed, removed...)
	}
	return err
}
