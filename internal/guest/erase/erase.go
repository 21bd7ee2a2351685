// Package erase removes spent tokens from wherever they are, and keeps a true account of those that stay.
package erase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// Locate returns a list of locations, brought up to date with where the given tokens are now.
func Locate(j *discover.Join, recorded []journal.TokenLocation, digests ...string) []journal.TokenLocation {
	locations, present := slices.Clone(recorded), whereabouts(j, digests)
	for _, place := range present {
		if i := index(locations, place); i < 0 {
			locations = append(locations, journal.TokenLocation{Place: place, State: journal.Pending})
		} else if locations[i].State == journal.Erased {
			locations[i].State = journal.Pending
		}
	}
	for i, l := range locations {
		if l.State == journal.ReadOnly && !slices.Contains(present, l.Place) && !j.Unreadable[l.Place] {
			locations[i] = journal.TokenLocation{Place: l.Place, State: journal.Erased}
		}
	}
	return locations
}

// whereabouts lists where the given tokens are now: where they were offered, and then in the caches.
func whereabouts(j *discover.Join, digests []string) (places []config.Place) {
	if cmp.Or(digests...) == "" {
		return nil
	}
	g := j.Inventory.Guest
	for _, o := range j.Offers {
		if o.Token != nil && slices.Contains(digests, o.Digest) && !g.Sources.IsStream(o.Place) {
			places = append(places, o.Place)
		}
	}
	offered := len(places)
	for _, s := range g.Sources {
		if s.Cached == nil {
			continue
		}
		for _, key := range s.Cached(context.Background(), g.Targets.Among(digests)) {
			listed := func(p config.Place) bool { return p.Source == s.Kind && strings.HasPrefix(p.Key+"#", key+"#") }
			if !slices.ContainsFunc(places[:offered], listed) {
				places = append(places, config.Place{Source: s.Kind, Key: key})
			}
		}
	}
	return places
}

func index(locations []journal.TokenLocation, place config.Place) int {
	return slices.IndexFunc(locations, func(l journal.TokenLocation) bool { return l.Place == place })
}

// Due reports whether a spent token is still in a place from which it may yet be erased.
func Due(record *journal.Record) bool {
	return slices.ContainsFunc(record.Locations, func(l journal.TokenLocation) bool {
		return l.State == journal.Pending
	})
}

// All tries every pending location of a record, and notes there what really became of each. host may be nil.
func All(ctx context.Context, g *discover.Guest, record *journal.Record, host source.Host) error {
	return some(ctx, g, record, host, func(config.Place) bool { return true })
}

// OnDisk is [All] for the places that an image would capture.
func OnDisk(ctx context.Context, g *discover.Guest, record *journal.Record) error {
	return some(ctx, g, record, nil, g.Sources.IsFile)
}

func some(
	ctx context.Context, g *discover.Guest, record *journal.Record, host source.Host, wanted func(config.Place) bool,
) (failure error) {
	erasure := source.Erasure{Spent: g.Targets.Among(record.Erasable()), Host: host}
	for i, l := range record.Locations {
		if l.State != journal.Pending || !wanted(l.Place) {
			continue
		}
		var err error
		if record.Locations[i], err = one(ctx, g, l.Place, erasure); err != nil && failure == nil {
			failure = fmt.Errorf("the spent token is still in %v: %w", l.Place, err)
		}
	}
	return failure
}

// one tries one place. The error is for one that is worth trying again.
func one(
	ctx context.Context, g *discover.Guest, place config.Place, erasure source.Erasure,
) (journal.TokenLocation, error) {
	s, err := g.Sources.Find(place.Source)
	if err == nil {
		erasure.Key = place.Key
		err = s.Erase(ctx, erasure)
	}
	l := journal.TokenLocation{Place: place, State: journal.Erased}
	if readOnly, ok := errors.AsType[*source.ReadOnlyError](err); ok {
		l.State, l.Reason, l.Command, err = journal.ReadOnly, readOnly.Reason, readOnly.Command, nil
	} else if err != nil {
		l.State, l.Reason = journal.Pending, err.Error()
	}
	return l, err
}
