package discover

import (
	"context"
	"reflect"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// askRemotes completes the inventory, whose config so far is that of docs, with what the sources across the network
// hold.
func (inv *Inventory) askRemotes(
	ctx context.Context, schema config.Schema, docs []config.Document, recorded []string,
) error {
	var joins []*Join
	for _, name := range inv.Names {
		joins = append(joins, inv.join(name, inv.Records.Record(name)))
	}
	// A mistake outside any join may be in the settings that say where those sources are.
	if inv.Mistakes.General() || !inv.Request.Refresh && !slices.ContainsFunc(joins, (*Join).needsRemotes) {
		inv.unasked, inv.unheard = true, true
		inv.reload(docs)
		return nil
	}
	local, before := inv.Config, len(inv.offers)
	query := source.Query{Hurried: slices.ContainsFunc(joins, (*Join).canStart), Optional: inv.Request.IfPresent,
		Log: inv.Log}
	for _, s := range inv.Sources {
		if s.Ask == nil {
			continue
		}
		query.Settings, query.Keys = schema.Settings[s.Kind], keys(joins, s.Kind)
		found, err := s.Ask(ctx, query)
		if isMistake(err) {
			found.Configs = []config.Document{config.Unreadable(s.Kind, err)}
		} else if err != nil {
			joined := inv.allJoined(recorded) && inv.allJoined(inv.Names) && !slices.ContainsFunc(joins, (*Join).onCopy)
			if !fault.IsTemporary(err) || !joined {
				return err
			}
			inv.Log.Warn("going on without a source: " + err.Error())
		}
		inv.unheard = inv.unheard || found.Partial || err != nil
		inv.note(s, found.Findings)
		docs, inv.provisional = append(docs, found.Configs...), inv.provisional || len(found.Configs) > 0
	}
	inv.reload(docs)
	for i, j := range inv.Config {
		if was, ok := local.Find(j.Name); !ok || !reflect.DeepEqual(was, j) {
			inv.Config[i].Remote.Shaped = true
			inv.remoteJoins = append(inv.remoteJoins, j.Name)
		}
	}
	for _, o := range inv.offers[before:] {
		if !inv.claimedByAnother(o) && !slices.Contains(inv.remoteJoins, o.Join) {
			inv.remoteJoins = append(inv.remoteJoins, o.Join)
		}
	}
	return nil
}

// reload reads a provisional config once more, strictly unless a part of it is known to be out of sight.
func (inv *Inventory) reload(docs []config.Document) {
	if !inv.provisional {
		return
	}
	load := config.Load
	for _, name := range inv.Records.Names {
		if inv.unheard && len(remoteOf(inv.Records.Record(name)).Joins) > 0 {
			load = config.LoadPart
		}
	}
	inv.load(load(inv.Schema(), docs...))
}

func remoteOf(record *journal.Record) config.Remote {
	if last := record.Latest(); last != nil {
		return last.Settings.Remote
	}
	return config.Remote{}
}

// needsRemotes reports whether a remote source could have something that this join needs.
func (j *Join) needsRemotes() bool {
	inv, e := j.Inventory, j.Record.Newest()
	unjoined := func(name string) bool { return inv.wanted(name) && !inv.Records.Record(name).Granted() }
	return e == nil || j.Record.Latest() != e || e.Todo.Install || e.Todo.Finalize || j.hasNewToken() ||
		len(j.owed()) > 0 || slices.ContainsFunc(e.Settings.Remote.Joins, unjoined) || j.onCopy() ||
		e.Rejection != nil
}

func (j *Join) onCopy() bool { return j.Record.Newest() != nil && j.Cloned(j.Record.Newest()) }

// owed lists the remote places that the join has yet to deal with.
func (j *Join) owed() (places []config.Place) {
	all := j.Record.Locations
	if last := j.Record.Latest(); last != nil {
		all = slices.Concat(all, last.Locations)
	}
	for _, l := range all {
		if l.State == journal.Pending && j.Inventory.Sources.IsRemote(l.Place) {
			places = append(places, l.Place)
		}
	}
	return places
}

// keys lists the places in one remote source that this run has been pointed to.
func keys(joins []*Join, kind string) (keys []string) {
	for _, j := range joins {
		places := j.owed()
		if named := j.named(); named != nil {
			places = slices.Insert(places, 0, *named)
		}
		for _, place := range places {
			if place.Source == kind {
				keys = append(keys, place.Key)
			}
		}
	}
	return keys
}

// canStart reports whether the join could go ahead with no remote source.
func (j *Join) canStart() bool {
	if named := j.named(); named != nil {
		return !j.Inventory.Sources.IsRemote(*named) && (!j.Record.Granted() || j.flags.Token != nil)
	}
	return j.hasNewToken()
}

// hasNewToken reports whether the search has turned up a token that the join would try.
func (j *Join) hasNewToken() bool {
	return j.named() == nil && slices.ContainsFunc(j.Inventory.offers, func(o Offer) bool {
		return o.Join == j.Name && o.Digest != "" &&
			!slices.Contains(j.Record.Spent, o.Digest) && !slices.Contains(j.Record.Refused, o.Digest)
	})
}
