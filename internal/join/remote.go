package join

import (
	"context"
	"reflect"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// errUnasked keeps a copy that was not looked at from passing for one that is gone.
func errUnasked() error { return fault.New(fault.Local, "not asked, since this machine has joined") }

func (e *Engine) isRemote(place config.Place) bool {
	source, _ := e.source(place.Source)
	_, ok := source.(Remote)
	return ok
}

// askRemotes completes the survey, whose config so far is that of docs, with what the remote sources hold.
func (s *survey) askRemotes(ctx context.Context, schema config.Schema, docs []config.Document, recorded []string) error {
	records := map[string]*journal.Record{}
	for _, name := range slices.Concat(s.names, recorded) {
		if records[name] != nil {
			continue
		}
		record, err := s.Journal.Load(name)
		if err != nil { // that join reports it
			record = &journal.Record{}
		}
		records[name] = record
	}
	if !s.req.Refresh && s.settled(records) {
		s.unasked, s.unheard = true, true
		return s.load(docs, records)
	}
	local, before := s.config, len(s.offers)
	hurried := s.waiting(records)
	for _, source := range s.Sources {
		remote, ok := source.(Remote)
		if !ok {
			continue
		}
		found, err := remote.Ask(ctx, Query{
			Settings: schema.Settings[source.Kind()],
			Keys:     s.keys(source.Kind(), records),
			Hurried:  hurried,
			Optional: s.req.IfPresent,
			Log:      s.Log,
		})
		if err != nil {
			if !fault.IsTemporary(err) || !s.allJoined(recorded) || !s.allJoined(s.names) || s.copied(records) {
				return err
			}
			s.Log.Warn("going on without a source: " + err.Error())
		}
		s.unheard = s.unheard || found.Partial || err != nil
		s.note(source, found.Findings)
		docs, s.provisional = append(docs, found.Configs...), s.provisional || len(found.Configs) > 0
	}
	if err := s.load(docs, records); err != nil {
		return err
	}
	for i, j := range s.config {
		if was, ok := local.Find(j.Name); !ok || !reflect.DeepEqual(was, j) {
			s.config[i].Remote.Shaped = true
			s.remoteJoins = append(s.remoteJoins, j.Name)
		}
	}
	for _, o := range s.offers[before:] {
		if !s.claimedByAnother(o) && !slices.Contains(s.remoteJoins, o.join) {
			s.remoteJoins = append(s.remoteJoins, o.join)
		}
	}
	return nil
}

// load reads a provisional config once more, strictly unless a part of it is known to be out of sight.
func (s *survey) load(docs []config.Document, records map[string]*journal.Record) (err error) {
	if !s.provisional {
		return nil
	}
	load := config.Load
	for _, record := range records {
		if s.unheard && len(remoteOf(record).Joins) > 0 {
			load = config.LoadPart
		}
	}
	s.config, err = load(s.Schema(), docs...)
	return err
}

func remoteOf(record *journal.Record) config.Remote {
	if last := latest(record); last != nil {
		return last.Spec.Remote
	}
	return config.Remote{}
}

// settled reports whether no remote source could have anything that this run needs.
func (s *survey) settled(records map[string]*journal.Record) bool {
	unjoined := func(name string) bool {
		wanted := len(s.req.Names) == 0 || slices.Contains(s.req.Names, name)
		return wanted && (records[name] == nil || records[name].Current == nil)
	}
	for _, name := range s.names {
		record := records[name]
		current := record.Current
		if current == nil || latest(record) != current || current.Todo.Install || current.Todo.Settle ||
			s.hasNewToken(name, record) || len(s.owed(current)) > 0 || slices.ContainsFunc(current.Spec.Remote.Joins, unjoined) {
			return false
		}
	}
	return !s.copied(records)
}

// copied reports whether some join was made by another machine, of which this one is a copy.
func (s *survey) copied(records map[string]*journal.Record) bool {
	return slices.ContainsFunc(s.names, func(name string) bool {
		current := records[name].Current
		return current != nil && s.instance.Differs(current.Instance)
	})
}

// owed lists the remote places that an attempt has yet to deal with.
func (s *survey) owed(attempt *journal.Attempt) []config.Place {
	var places []config.Place
	for _, c := range attempt.Copies {
		if c.State == journal.Pending && s.isRemote(c.Place) {
			places = append(places, c.Place)
		}
	}
	return places
}

// keys lists the places in one remote source that this run has been pointed to.
func (s *survey) keys(kind string, records map[string]*journal.Record) []string {
	var places []config.Place
	for _, name := range s.names {
		if named := s.named(s.spec(name, records[name])); named != nil {
			places = append(places, *named)
		}
		if last := latest(records[name]); last != nil {
			places = append(places, s.owed(last)...)
		}
	}
	var keys []string
	for _, place := range places {
		if place.Source == kind {
			keys = append(keys, place.Key)
		}
	}
	return keys
}

// waiting reports whether some join could go ahead with no remote source.
func (s *survey) waiting(records map[string]*journal.Record) bool {
	return slices.ContainsFunc(s.names, func(name string) bool {
		record := records[name]
		if named := s.named(s.spec(name, record)); named != nil {
			return !s.isRemote(*named) && (record.Current == nil || s.req.Token != nil)
		}
		return s.hasNewToken(name, record)
	})
}

// hasNewToken reports whether the search has turned up a token that the join would try.
func (s *survey) hasNewToken(name string, record *journal.Record) bool {
	return s.named(s.spec(name, record)) == nil && slices.ContainsFunc(s.offers, func(o offer) bool {
		digest := o.token.digest()
		return o.join == name && digest != "" && !slices.Contains(record.Spent, digest) && !slices.Contains(record.Refused, digest)
	})
}
