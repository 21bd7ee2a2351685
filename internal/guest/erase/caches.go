package erase

import (
	"cmp"
	"context"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// Finished lists the tokens that no join has any more use for. With an error, it still has those of the records that
// could be read.
func Finished(g *discover.Guest) (digests []string, failure error) {
	records, failure := g.Journal.ReadAll(nil)
	for _, name := range records.Names {
		record := records.Record(name)
		failure = cmp.Or(failure, records.Err(name))
		for _, digest := range record.Erasable() {
			needs := func(e *journal.Entry) bool { return e.Token == digest && e.Todo.Finalize }
			if !slices.ContainsFunc(record.Active, needs) {
				digests = append(digests, digest)
			}
		}
	}
	return digests, failure
}

// Conceal hides every token, spent or not, where any user could read it.
func Conceal(ctx context.Context, g *discover.Guest) (erased []journal.TokenLocation, failure error) {
	for _, s := range g.Sources {
		if s.Conceal == nil {
			continue
		}
		keys, err := s.Conceal(ctx, g.Targets.IsToken)
		for _, key := range keys {
			erased = append(erased,
				journal.TokenLocation{Place: config.Place{Source: s.Kind, Key: key}, State: journal.Erased})
		}
		failure = cmp.Or(failure, err)
	}
	return erased, failure
}

// Redact hides every token that any user could read, and erases the spent ones from this machine's other caches. It
// needs neither the network nor the lock, and leaves the journal as it is.
func Redact(ctx context.Context, g *discover.Guest) ([]journal.TokenLocation, error) {
	defer g.Sources.Remember()
	concealed, failure := Conceal(ctx, g)
	digests, unread := Finished(g)
	scrubbed, err := scrub(ctx, g, digests)
	return append(concealed, scrubbed...), cmp.Or(failure, err, unread)
}

// scrub erases tokens from the caches that are on this machine.
func scrub(
	ctx context.Context, g *discover.Guest, digests []string,
) (locations []journal.TokenLocation, failure error) {
	spent := g.Targets.Among(digests)
	for _, s := range g.Sources {
		if s.Conceal == nil || len(digests) == 0 {
			continue
		}
		for _, key := range s.Cached(ctx, spent) {
			l, err := one(ctx, g, config.Place{Source: s.Kind, Key: key}, source.Erasure{Spent: spent})
			locations, failure = append(locations, l), cmp.Or(failure, err)
		}
	}
	return locations, failure
}

// ForImage erases the spent tokens of a record that is about to be forgotten, and returns all that it found. Without
// the record, a spent token would pass for a fresh one on every machine made from the image.
func ForImage(ctx context.Context, g *discover.Guest, record *journal.Record) ([]journal.TokenLocation, error) {
	found, err := scrub(ctx, g, record.Spent)
	if err != nil {
		return found, err
	}
	record.Locations = slices.DeleteFunc(record.Locations, func(l journal.TokenLocation) bool {
		return l.State == journal.Erased || index(found, l.Place) >= 0
	})
	err = OnDisk(ctx, g, record)
	return append(found, record.Locations...), err
}
