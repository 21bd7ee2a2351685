package join

import (
	"context"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// survey is one look at the config, the sources and the journal.
type survey struct {
	*Engine
	req      Request
	config   config.Config
	instance machine.Identity
	offers   []offer
	searched []string
	ignored  []string
	// partial is set when a source could not be searched, so that config may be missing.
	partial bool
	// provisional is set when the config has to be loaded again, once the remote sources have had their say.
	provisional bool
	// unasked is set when the remote sources were left alone, and unheard also when one did not answer.
	unasked, unheard bool
	// remoteJoins are the joins that the remote sources have a token or settings for.
	remoteJoins []string
	// names are the joins to work on, in order.
	names []string
}

// offer is what a place held: a token, or text that should have been one.
type offer struct {
	join  string
	place config.Place
	token *Token
	err   error
}

func (e *Engine) survey(ctx context.Context, req Request) (*survey, error) {
	instance, err := machine.Identify(e.FS)
	if err != nil {
		return nil, err
	}
	s := &survey{Engine: e, req: req, instance: instance}
	// A join that was left counts only while something else names it.
	recorded, err := e.recorded(func(r *journal.Record) bool { return r.Left == nil || holds(r) })
	if err != nil {
		return nil, err
	}
	docs := slices.Clone(req.Config)
	for _, source := range e.Sources {
		found, err := source.Search(ctx)
		if err != nil {
			// A source may hold config as well as tokens, so it is waited for, unless nothing is wanted of it.
			if !fault.IsTemporary(err) || !e.allJoined(recorded) {
				return nil, err
			}
			s.partial = true
			e.Log.Warn("going on without a source: " + err.Error())
			continue
		}
		s.note(source, found)
		docs = append(docs, found.Configs...)
	}
	schema := e.Schema()
	if s.config, err = config.Load(schema, docs...); err != nil {
		// It may name a join that only a remote source knows.
		if s.config, err = config.LoadPart(schema, docs...); err != nil {
			return nil, err
		}
		s.provisional = true
	}
	if err := s.choose(recorded); err != nil {
		return nil, err
	}
	if err := s.askRemotes(ctx, schema, docs, recorded); err != nil {
		return nil, err
	}
	return s, s.choose(recorded)
}

func (e *Engine) allJoined(names []string) bool {
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool {
		record, err := e.Journal.Load(name)
		return err != nil || record.Current == nil
	})
}

func (s *survey) note(source Source, found Findings) {
	s.instance.Add(source.Kind(), found.Instance)
	if found.Searched != "" {
		s.searched = append(s.searched, found.Searched)
	}
	s.ignored = append(s.ignored, found.Ignored...)
	for _, o := range found.Offers {
		place := config.Place{Source: source.Kind(), Key: o.Key}
		if err := config.CheckName(o.Join); err != nil {
			s.ignored = append(s.ignored, at(place, err).Error())
			continue
		}
		s.offers = append(s.offers, s.offered(o.Join, place, o.Text, o.Err)...)
	}
}

// offered makes an offer of what was read from place, or none if that was blank.
func (s *survey) offered(name string, place config.Place, text secret.Value, err error) []offer {
	o := offer{join: name, place: place}
	if err == nil {
		o.token, err = s.Parse(text)
	}
	if err != nil {
		o.err = at(place, err)
	} else if o.token == nil {
		return nil
	}
	return []offer{o}
}

func (s *survey) read(ctx context.Context, name string, place config.Place) []offer {
	source, err := s.source(place.Source)
	if s.unasked && s.isRemote(place) {
		err = errUnasked()
	}
	var text secret.Value
	if err == nil {
		text, err = source.Read(ctx, place.Key)
	}
	return s.offered(name, place, text, err)
}

// places lists what one named place stands for.
func (s *survey) places(name string, named config.Place) []config.Place {
	source, _ := s.source(named.Source)
	group, ok := source.(Group)
	if !ok {
		return []config.Place{named}
	}
	var places []config.Place
	for _, key := range group.Places(named.Key, name) {
		places = append(places, config.Place{Source: named.Source, Key: key})
	}
	return places
}

// claimedByAnother keeps a token in one of the usual places from being spent under two names.
func (s *survey) claimedByAnother(o offer) bool {
	return slices.ContainsFunc(s.config, func(j config.Join) bool {
		return j.Name != o.join && j.Source != nil && slices.Contains(s.places(j.Name, *j.Source), o.place)
	})
}

// choose settles which joins this run is about.
func (s *survey) choose(recorded []string) error {
	s.offers, s.names = slices.DeleteFunc(s.offers, s.claimedByAnother), nil
	var all []string
	for _, j := range s.config {
		all = append(all, j.Name)
	}
	if s.req.Token != nil && len(s.req.Names) == 0 {
		if len(all) == 0 || slices.Contains(all, config.DefaultJoin) {
			all = []string{config.DefaultJoin}
		}
	} else {
		for _, o := range s.offers {
			if !s.merelyCopy(o, all) {
				all = append(all, o.join)
			}
		}
		all = slices.Concat(all, recorded, s.req.Names)
	}
	for _, name := range all {
		if !slices.Contains(s.names, name) && (len(s.req.Names) == 0 || slices.Contains(s.req.Names, name)) {
			s.names = append(s.names, name)
		}
	}
	switch {
	case len(s.names) == 0:
		s.names = []string{config.DefaultJoin}
	case len(s.names) > config.MaxJoins:
		return fault.New(fault.Usage, "%w: more than %d joins", config.ErrLimit, config.MaxJoins).Next("remove some of the tokens")
	case len(s.names) > 1 && (s.req.Token != nil || s.req.Out != ""):
		return fault.New(fault.Usage, "--token-file and --out serve one join, and there are several: %s", strings.Join(s.names, ", ")).
			Next("name the join, as in `tokenjoin join %s`", s.names[0])
	}
	return nil
}

// spec returns a join's settings. What the last run was told holds for a run that is told nothing, so that a
// bare `tokenjoin` finishes any interrupted command.
func (s *survey) spec(name string, record *journal.Record) config.Join {
	spec, configured := s.config.Find(name)
	if last := latest(record); last != nil {
		if !configured || s.partial || s.unheard && last.Spec.Remote.Shaped {
			spec = last.Spec
		} else if spec.Out == "" {
			spec.Out = last.Spec.Out
		}
	}
	if spec.Remote.Joins = s.remoteJoins; s.unheard {
		spec.Remote = remoteOf(record)
	}
	if s.req.Out != "" {
		spec.Out = s.req.Out
	}
	others := slices.DeleteFunc(slices.Clone(spec.Addresses), func(a string) bool { return slices.Contains(s.req.Addresses, a) })
	spec.Addresses = slices.Concat(s.req.Addresses, others)
	return spec
}

func latest(record *journal.Record) *journal.Attempt {
	if record.Next != nil && record.Next.Refusal == "" {
		return record.Next
	}
	return record.Current
}
