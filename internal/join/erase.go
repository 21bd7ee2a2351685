package join

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// copies brings a list of copies up to date with where the given tokens are now.
func (t *task) copies(recorded []journal.Copy, digests ...string) (copies []journal.Copy, changed bool) {
	copies = slices.Clone(recorded)
	present := map[config.Place]bool{}
	for _, o := range t.found.offers {
		if o.token == nil || !slices.Contains(digests, o.token.digest()) || t.transient(o.place) {
			continue
		}
		present[o.place] = true
		if c := copyAt(copies, o.place); c == nil {
			copies = append(copies, journal.Copy{Place: o.place, State: journal.Pending})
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

// transient reports whether reading a place uses it up, as with a pipe.
func (e *Engine) transient(place config.Place) bool {
	source, _ := e.source(place.Source)
	streams, ok := source.(Streamer)
	return ok && streams.IsStream(place.Key)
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
		source, err := t.source(c.Place.Source)
		if err == nil {
			err = source.Erase(ctx, Erasure{Key: c.Place.Key, Spent: t.spent, Session: session, Answer: current.Answer})
		}
		c = journal.Copy{Place: c.Place, State: journal.Erased}
		if readOnly, ok := errors.AsType[*ReadOnlyError](err); ok {
			c.State, c.Reason, c.Command = journal.ReadOnly, readOnly.Reason, readOnly.Command
		} else if err != nil {
			c.State, c.Reason = journal.Pending, err.Error()
			failure = cmp.Or(failure, pending("the spent token is still in "+c.Place.String(), err))
		}
		current.Copies[i] = c
	}
	return failure
}

func (t *task) spent(text string) bool {
	token, _ := t.Parse(secret.New(text))
	return slices.Contains(t.record.Spent, token.digest())
}
