package join

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// copies brings a list of copies up to date with where the given tokens are now.
func (t *task) copies(recorded []journal.Copy, digests ...string) (copies []journal.Copy, changed bool) {
	copies = slices.Clone(recorded)
	present := map[config.Place]bool{}
	for _, place := range t.whereabouts(digests) {
		present[place] = true
		if c := copyAt(copies, place); c == nil {
			copies = append(copies, journal.Copy{Place: place, State: journal.Pending})
		} else if c.State == journal.Erased {
			c.State = journal.Pending
		}
	}
	for i, c := range copies {
		if c.State == journal.ReadOnly && !present[c.Place] && !t.unreadable[c.Place] {
			copies[i] = journal.Copy{Place: c.Place, State: journal.Erased}
		}
	}
	return copies, !slices.Equal(copies, recorded)
}

// whereabouts lists where the given tokens are now: where they were offered, and then in the caches.
func (t *task) whereabouts(digests []string) []config.Place {
	var places []config.Place
	for _, o := range t.found.offers {
		if o.token != nil && slices.Contains(digests, o.token.digest()) && !t.transient(o.place) {
			places = append(places, o.place)
		}
	}
	offered := len(places)
	for _, source := range t.Sources {
		cacher, ok := source.(Cacher)
		if !ok || cmp.Or(digests...) == "" {
			continue
		}
		for _, key := range cacher.Cached(context.Background(), t.among(digests)) {
			listed := func(p config.Place) bool { return p.Source == source.Kind() && strings.HasPrefix(p.Key+"#", key+"#") }
			if !slices.ContainsFunc(places[:offered], listed) {
				places = append(places, config.Place{Source: source.Kind(), Key: key})
			}
		}
	}
	return places
}

// transient reports whether reading a place uses it up, as with a pipe.
func (e *Engine) transient(place config.Place) bool {
	source, _ := e.source(place.Source)
	streams, ok := source.(Streamer)
	return ok && streams.IsStream(place.Key)
}

// onDisk reports whether a source's places are files, which an image would capture. Only such a source can
// be handed a pipe.
func (e *Engine) onDisk(kind string) bool {
	source, _ := e.source(kind)
	_, ok := source.(Streamer)
	return ok
}

func copyAt(copies []journal.Copy, place config.Place) *journal.Copy {
	if i := slices.IndexFunc(copies, func(c journal.Copy) bool { return c.Place == place }); i >= 0 {
		return &copies[i]
	}
	return nil
}

func anyPending(copies []journal.Copy) bool {
	return slices.ContainsFunc(copies, func(c journal.Copy) bool { return c.State == journal.Pending })
}

// erase tries every pending copy, and records what really became of each.
func (t *task) erase(ctx context.Context, session Session) error {
	current := t.record.Current
	var failure error
	for i, c := range current.Copies {
		if c.State != journal.Pending {
			continue
		}
		var err error
		current.Copies[i], err = t.eraseAt(ctx, c.Place, Erasure{Spent: t.among(t.record.Spent), Session: session, Answer: current.Answer})
		if err != nil {
			failure = cmp.Or(failure, pending("the spent token is still in "+c.Place.String(), err))
		}
	}
	return failure
}

// eraseAt tries one copy. The error is for one that is worth trying again.
func (e *Engine) eraseAt(ctx context.Context, place config.Place, erasure Erasure) (journal.Copy, error) {
	source, err := e.source(place.Source)
	if err == nil {
		erasure.Key = place.Key
		err = source.Erase(ctx, erasure)
	}
	if readOnly, ok := errors.AsType[*ReadOnlyError](err); ok {
		return journal.Copy{Place: place, State: journal.ReadOnly, Reason: readOnly.Reason, Command: readOnly.Command}, nil
	} else if err != nil {
		return journal.Copy{Place: place, State: journal.Pending, Reason: err.Error()}, err
	}
	return journal.Copy{Place: place, State: journal.Erased}, nil
}
