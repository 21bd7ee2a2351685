package join

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
)

// Resetter is a session whose credentials are not just the files that it wrote, whole.
type Resetter interface {
	// Reset undoes on disk what an accepted attempt did, and returns the files that it removed or edited. It
	// is safe to repeat, and tells no server.
	Reset(attempt *journal.Attempt) (files []string, err error)
}

// Cleared is what a reset did.
type Cleared struct {
	// Joins are those that have been forgotten, and Files were removed or edited for them.
	Joins, Files []string
	// Copies are the spent tokens that were still to be found.
	Copies []journal.Copy
}

// Reset readies the machine for image capture: it removes every join's credentials and record. A record goes
// last, so that a reset which fails or is interrupted can be repeated.
func (e *Engine) Reset(ctx context.Context) (cleared Cleared, failure error) {
	if e.FS.Missing(e.Journal.Dir) {
		return cleared, nil
	}
	writer, err := e.lock(ctx)
	if err != nil {
		return cleared, err
	}
	defer writer.Unlock()
	names, err := writer.Names()
	if err != nil {
		return cleared, err
	}
	for _, name := range names {
		if err := e.reset(ctx, writer, name, &cleared); err != nil {
			failure = cmp.Or(failure, at(name, err))
		} else {
			cleared.Joins = append(cleared.Joins, name)
		}
	}
	return cleared, cmp.Or(failure, writer.RemoveLeftovers())
}

func (e *Engine) reset(ctx context.Context, writer *journal.Writer, name string, cleared *Cleared) error {
	record, err := writer.Load(name)
	if err != nil {
		return fault.New(fault.Local, "%w", err).Next("nothing says which files are this join's; remove them and that journal by hand")
	}
	// Without the record, a spent token would pass for a fresh one on every machine made from the image.
	copies, err := e.scrub(ctx, record.Spent)
	cleared.Copies = append(cleared.Copies, copies...)
	if err != nil {
		return err
	}
	current := record.Current
	if current == nil && record.Left != nil {
		current = record.Left.Attempt
	}
	if current != nil {
		for _, c := range current.Copies {
			if c.State == journal.Erased || slices.ContainsFunc(copies, func(done journal.Copy) bool { return done.Place == c.Place }) {
				continue
			}
			if c.State == journal.Pending && e.onDisk(c.Place.Source) {
				if c, err = e.eraseAt(ctx, c.Place, Erasure{Spent: e.among(record.Spent)}); err != nil {
					return err
				}
			}
			cleared.Copies = append(cleared.Copies, c)
		}
		files, err := e.uninstall(current, Job{})
		cleared.Files = append(cleared.Files, files...)
		if err != nil {
			return err
		}
	}
	return writer.Remove(name)
}

// onDisk reports whether a source's places are files, which an image would capture. Only such a source can
// be handed a pipe.
func (e *Engine) onDisk(kind string) bool {
	source, _ := e.source(kind)
	_, ok := source.(Streamer)
	return ok
}

func (e *Engine) uninstall(attempt *journal.Attempt, job Job) ([]string, error) {
	target, err := e.target(attempt.Kind)
	if err != nil {
		return nil, err
	}
	job.Spec, job.Log = attempt.Spec, e.Log
	job.Spec.Owner = "" // who may be gone by now; a file that is edited keeps its owner
	session, err := target.Open(job)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	paths := slices.Sorted(maps.Keys(attempt.Rendered))
	for _, path := range slices.Concat(attempt.Files, paths) {
		// A write that was cut short has left the credentials under this name.
		paths = append(paths, filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tokenjoin"))
	}
	rendered, err := e.FS.RemoveAll(paths...)
	if err != nil {
		return rendered, err
	}
	var own []string
	if resetter, ok := session.(Resetter); ok {
		own, err = resetter.Reset(attempt)
	} else {
		own, err = e.FS.RemoveAll(attempt.Files...)
	}
	return append(rendered, own...), err
}
