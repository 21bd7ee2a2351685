package join

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/machine"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrTwoTokens means that one join was offered different tokens.
var ErrTwoTokens = errors.New("two different tokens")

// survey is one look at the config, the sources and the journal.
type survey struct {
	*Engine
	req      Request
	config   config.Config
	instance machine.Identity
	offers   []offer
	searched []string
	ignored  []string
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
	s := &survey{Engine: e, req: req, instance: machine.Identify(e.FS)}
	recorded, err := e.Journal.Names()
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
			e.Log.Warn("going on without a source: " + err.Error())
			continue
		}
		s.note(source, found)
		docs = append(docs, found.Configs...)
	}
	if s.config, err = config.Load(e.Schema(), docs...); err != nil {
		return nil, err
	}
	s.offers = slices.DeleteFunc(s.offers, s.claimedByAnother)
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
	var text secret.Value
	if err == nil {
		text, err = source.Read(ctx, place.Key)
	}
	return s.offered(name, place, text, err)
}

// claimedByAnother keeps a token in one of the usual places from being spent under two names.
func (s *survey) claimedByAnother(o offer) bool {
	return slices.ContainsFunc(s.config, func(j config.Join) bool {
		return j.Name != o.join && j.Source != nil && *j.Source == o.place
	})
}

// choose settles which joins this run is about.
func (s *survey) choose(recorded []string) error {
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
			all = append(all, o.join)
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
		if !configured {
			spec = last.Spec
		} else if spec.Out == "" {
			spec.Out = last.Spec.Out
		}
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

// found is what the sources hold for one join.
type found struct {
	// fresh is the token to spend, if there is one, and err is why there is none.
	fresh *Token
	err   error
	// offers is every copy of every token, spent ones too.
	offers []offer
	// unreadable are the places in the journal that could not be looked at.
	unreadable map[config.Place]bool
}

// find gathers a join's tokens. When one place is named, only that can supply the token, and the others
// matter only for copies of it.
func (s *survey) find(ctx context.Context, spec config.Join, record *journal.Record) found {
	named := s.named(spec)
	f := found{unreadable: map[config.Place]bool{}}
	if named != nil {
		f.offers = s.read(ctx, spec.Name, *named)
	}
	for _, o := range s.offers {
		if o.join == spec.Name && !f.holds(o.place) {
			f.offers = append(f.offers, o)
		}
	}
	candidates := slices.DeleteFunc(slices.Clone(f.offers), func(o offer) bool {
		return named != nil && o.place != *named || slices.Contains(record.Spent, o.token.digest())
	})
	// An interrupted run may have been given a place that this one was not.
	for _, attempt := range []*journal.Attempt{record.Current, record.Next} {
		for _, o := range s.leftBy(ctx, attempt, record.Spent, f) {
			if f.offers = append(f.offers, o); len(candidates) == 0 && !slices.Contains(record.Spent, o.token.digest()) {
				candidates = append(candidates, o)
			}
		}
	}
	f.fresh, f.err = pick(candidates, record.Refused)
	if f.fresh != nil && spec.Target != "" && spec.Target != f.fresh.Kind {
		f.fresh, f.err = nil, fault.New(fault.Usage, "the join has a %s section, but its token is for %s", spec.Target, f.fresh.Kind).
			Next("give each token to the join that it was minted for")
	}
	return f
}

func (s *survey) named(spec config.Join) *config.Place {
	if s.req.Token != nil {
		return s.req.Token
	}
	return spec.Source
}

// leftBy returns the copies of an attempt's token that are still where the journal last saw them.
func (s *survey) leftBy(ctx context.Context, attempt *journal.Attempt, spent []string, f found) []offer {
	if attempt == nil {
		return nil
	}
	var left []offer
	for _, c := range attempt.Copies {
		if c.State == journal.Erased || f.holds(c.Place) {
			continue
		}
		for _, o := range s.read(ctx, attempt.Spec.Name, c.Place) {
			if digest := o.token.digest(); digest != "" && (digest == attempt.Token || slices.Contains(spent, digest)) {
				left = append(left, o)
			}
			f.unreadable[c.Place] = o.err != nil && !fault.Is(o.err, fault.Usage)
		}
	}
	return left
}

func (f found) holds(place config.Place) bool {
	return slices.ContainsFunc(f.offers, func(o offer) bool { return o.place == place })
}

// token returns the token with the given digest, if it is still to be had.
func (f found) token(digest string) *Token {
	for _, o := range f.offers {
		if o.token.digest() == digest {
			return o.token
		}
	}
	return nil
}

// pick returns the one token among candidates. A token that the server has refused gives way to any other,
// since it may sit where it cannot be removed.
func pick(candidates []offer, refused []string) (*Token, error) {
	untried := slices.DeleteFunc(slices.Clone(candidates), func(o offer) bool { return slices.Contains(refused, o.token.digest()) })
	if len(untried) > 0 {
		candidates = untried
	}
	if len(candidates) == 0 {
		return nil, nil
	}
	first := candidates[0]
	for _, o := range candidates {
		if o.err != nil {
			return nil, o.err
		}
		if o.token.digest() != first.token.digest() {
			return nil, fault.New(fault.Usage, "%w for one join: one in %s and one in %s", ErrTwoTokens, first.place, o.place).
				Next("remove one of them, or give it a join of its own; neither was spent")
		}
	}
	return first.token, nil
}

func (s *survey) noToken(spec config.Join) error {
	searched := s.searched
	if named := s.named(spec); named != nil {
		searched = []string{named.String()}
	}
	where := strings.Join(append([]string{strings.Join(searched, " or ")}, s.ignored...), "; ignored ")
	return fault.New(fault.NoToken, "no token found in %s", where).
		Next("mint a token and put it there, or pass one with --token-file")
}
