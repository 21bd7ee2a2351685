package join

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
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
	var unsaved error
	if !restoring {
		current.Todo.Render = true
		var err error
		if unsaved, err = t.complete(ctx, session); err != nil {
			return cmp.Or(unsaved, err)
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
	files = slices.DeleteFunc(files, func(f disk.File) bool {
		return (restoring || slices.Contains(current.Kept, f.Path) && !t.moved()) && !t.FS.Missing(f.Path)
	})
	// Changed files call for activation, and a crash must not lose that.
	if !current.Todo.Activate && slices.ContainsFunc(files, func(f disk.File) bool { return !t.FS.Holds(f) }) {
		current.Todo.Activate = true
		if err := t.save(); err != nil {
			return err
		}
	}
	changed, err := t.FS.Write(files...)
	if err = cmp.Or(unsaved, err); err != nil {
		return err
	}
	current.Files, current.Kept, current.Spec, current.Todo.Install = paths, nil, t.spec, false
	t.changed = t.changed || changed
	return nil
}

// complete saves the answer before anything else, and again after each request that adds to it: it may be all
// that there is to show for the token. If it cannot be saved the work goes on, since the files are the next
// best place for it.
func (t *task) complete(ctx context.Context, session Session) (unsaved, err error) {
	completer, _ := session.(Completer)
	for added := true; added && err == nil; {
		if unsaved = t.save(); unsaved != nil {
			unsaved = t.save()
		}
		if added = completer != nil; added {
			added, err = completer.Complete(ctx, t.record.Current.Answer)
		}
	}
	return unsaved, err
}
