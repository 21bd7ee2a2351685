package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/erase"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/orphan"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Cleared is what a reset did.
type Cleared struct {
	// Joins are those that have been forgotten, and Files were removed or edited for them.
	Joins, Files []string
	// Kept are the rendered files that were not removed, since they had changed.
	Kept []string
	// Locations are where spent tokens were still to be found.
	Locations []journal.TokenLocation
}

// Reset readies the machine for image capture: it removes every join's credentials and record, and tells no server. A
// record goes last, so that a reset which fails or is interrupted can be repeated. docs are the config files, which
// tell where else to look for credentials whose record is gone.
func (e *Engine) Reset(ctx context.Context, docs ...config.Document) (cleared Cleared, failure error) {
	if !e.FS.Missing(e.Journal.Dir) {
		writer, err := e.Journal.Lock(ctx, e.Log)
		if err != nil {
			return cleared, err
		}
		defer writer.Unlock()
		records, failure := writer.ReadAll(nil)
		for _, name := range records.Names {
			if err := e.reset(ctx, writer, records, name, &cleared); err != nil {
				failure = cmp.Or(failure, fmt.Errorf("%s: %w", name, err))
			}
		}
		if failure == nil {
			failure = writer.RemoveLeftovers()
		}
		// One of several state folders answers only for its own joins.
		if failure != nil || len(records.Names) > 0 && e.Journal.Dir != journal.DefaultDir {
			return cleared, failure
		}
	}
	removed, err := orphan.Remove(ctx, e.Guest, docs, cleared.Files)
	cleared.Files = append(cleared.Files, removed...)
	return cleared, err
}

func (e *Engine) reset(
	ctx context.Context, writer *journal.Writer, records *journal.Snapshot, name string, cleared *Cleared,
) error {
	record := records.Record(name)
	if err := cmp.Or(records.Err(name), writer.CheckWhole(name, record)); err != nil {
		return fault.New(fault.Local, "%w", err).
			Next("nothing says which files are this join's; remove them and that journal by hand")
	}
	giveUp(record)
	locations, err := erase.ForImage(ctx, e.Guest, record)
	if cleared.Locations = append(cleared.Locations, locations...); err != nil {
		return err
	}
	// A reset goes by the record alone, and spares nothing for the sake of another join.
	join := &discover.Join{Inventory: &discover.Inventory{Guest: e.Guest}, Name: name, Record: record}
	t := &task{Engine: e, Join: join, turn: new(schedule.Turn), records: new(journal.Snapshot)}
	kept, err := t.removeAll(target.Reset)
	if cleared.Files, cleared.Kept = append(cleared.Files, t.turn.Removed...),
		append(cleared.Kept, kept...); err == nil {
		err = writer.Remove(name)
	}
	if err == nil {
		cleared.Joins = append(cleared.Joins, name)
	}
	return err
}
