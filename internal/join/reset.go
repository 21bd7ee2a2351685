package join

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// Cleared is what a reset did.
type Cleared struct {
	// Joins are those that have been forgotten, and Files were removed or edited for them.
	Joins, Files []string
	// Kept are the rendered files that were not removed, since they had changed.
	Kept []string
	// Copies are the spent tokens that were still to be found.
	Copies []journal.Copy
}

// Reset readies the machine for image capture: it removes every join's credentials and record. A record goes
// last, so that a reset which fails or is interrupted can be repeated. docs are the config files, which tell where
// else to look for credentials whose record is gone.
func (e *Engine) Reset(ctx context.Context, docs ...config.Document) (cleared Cleared, failure error) {
	if e.FS.Missing(e.Journal.Dir) {
		failure = e.resetOrphans(ctx, docs, &cleared)
		return cleared, failure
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
	if failure != nil {
		return cleared, failure
	}
	// One of several state folders answers only for its own joins.
	if len(names) == 0 || e.Journal.Dir == journal.DefaultDir {
		failure = e.resetOrphans(ctx, docs, &cleared)
	}
	return cleared, cmp.Or(writer.RemoveLeftovers(), failure)
}

func (e *Engine) reset(ctx context.Context, writer *journal.Writer, name string, cleared *Cleared) error {
	record, err := writer.LoadWhole(name)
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
		files, kept, err := e.uninstall(current, Job{})
		cleared.Files, cleared.Kept = append(cleared.Files, files...), append(cleared.Kept, kept...)
		if err != nil {
			return err
		}
	}
	return writer.Remove(name)
}
