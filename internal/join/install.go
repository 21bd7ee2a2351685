package join

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// install makes the answer durable, and then the target's files. When only restoring, it leaves alone the
// files that are there: they are the user's to edit.
func (t *task) install(ctx context.Context, session Session) error {
	current := t.record.Current
	restoring := !current.Todo.Install && !t.moved()
	if restoring && !slices.ContainsFunc(current.Files, t.FS.Missing) {
		current.Spec = t.spec
		// The run that wrote this record may have died before syncing it, and the token is about to go.
		return t.save()
	}
	if !restoring {
		current.Todo.Render = true
		if err := t.complete(ctx, session); err != nil {
			return cmp.Or(t.unsaved, err)
		}
	}
	files, err := session.Files(current.Answer)
	if err != nil {
		return cmp.Or(t.unsaved, err)
	}
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = f.Path
	}
	files = slices.DeleteFunc(files, func(f disk.File) bool {
		return (restoring || slices.Contains(current.Kept, f.Path) && !t.moved()) && !t.FS.Missing(f.Path)
	})
	if err := cmp.Or(t.unsaved, t.write(files)); err != nil {
		return err
	}
	current.Files, current.Kept, current.Spec, current.Todo.Install = paths, nil, t.spec, false
	return nil
}

// write makes files durable. If any has to change, that calls for activation, which a crash must not lose.
func (t *task) write(files []disk.File) error {
	if todo := &t.record.Current.Todo; !todo.Activate && slices.ContainsFunc(files, func(f disk.File) bool { return !t.FS.Holds(f) }) {
		todo.Activate = true
		if err := t.save(); err != nil {
			return err
		}
	}
	changed, err := t.FS.Write(files...)
	t.changed = t.changed || changed
	return err
}

// complete saves the answer before anything else, and again after each request that adds to it: it may be all
// that there is to show for the token. If it cannot be saved the work goes on, since the files are the next
// best place for it.
func (t *task) complete(ctx context.Context, session Session) (err error) {
	completer, _ := session.(Completer)
	for added := true; added && err == nil; {
		if t.unsaved = t.save(); t.unsaved != nil {
			t.unsaved = t.save()
		}
		if added = completer != nil; added {
			added, err = completer.Complete(ctx, t.record.Current.Answer)
		}
	}
	return err
}

// uninstall removes what was written for an attempt. It returns the files that it removed or edited, and the
// rendered ones that it kept since they have changed.
func (e *Engine) uninstall(attempt *journal.Attempt, job Job) (removed, kept []string, err error) {
	target, err := e.target(attempt.Kind)
	if err != nil {
		return nil, nil, err
	}
	job.Spec, job.Log = attempt.Spec, e.Log
	job.Spec.Owner = "" // who may be gone by now; a file that is edited keeps its owner
	session, err := target.Open(job)
	if err != nil {
		return nil, nil, err
	}
	defer session.Close()
	paths := slices.Sorted(maps.Keys(attempt.Rendered))
	var leftovers []string
	for _, path := range slices.Concat(attempt.Files, paths) {
		leftovers = append(leftovers, disk.Leftover(path))
	}
	if removed, err = e.FS.RemoveAll(leftovers...); err != nil {
		return removed, nil, err
	}
	for _, path := range paths {
		changed, keep, err := e.unrender(path, attempt.Rendered[path])
		if removed = append(removed, changed...); err != nil {
			return removed, kept, err
		} else if keep {
			kept = append(kept, path)
		}
	}
	var own []string
	if resetter, ok := session.(Resetter); ok {
		own, err = resetter.Reset(attempt)
	} else {
		own, err = e.FS.RemoveAll(attempt.Files...)
	}
	return append(removed, own...), kept, err
}
