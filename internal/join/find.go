package join

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// ErrTwoTokens means that one join was offered different tokens.
var ErrTwoTokens = errors.New("two different tokens")

// found is what the sources hold for one join.
type found struct {
	// fresh is the token to spend, if there is one, and err is why there is none.
	fresh *Token
	err   error
	// more is set when another token waits behind fresh.
	more bool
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
	var places []config.Place
	if named != nil && (!s.unasked || !s.isRemote(*named)) {
		places = s.places(spec.Name, *named)
	}
	for _, place := range places {
		f.offers = append(f.offers, s.read(ctx, spec.Name, place)...)
	}
	f.offers = append(f.offers, slices.DeleteFunc(slices.Clone(s.offers), func(o offer) bool {
		return o.join != spec.Name || f.holds(o.place)
	})...)
	candidates := slices.DeleteFunc(slices.Clone(f.offers), func(o offer) bool {
		return named != nil && !slices.Contains(places, o.place) || done(record, o.token.digest())
	})
	for _, o := range f.offers {
		f.unreadable[o.place] = o.unreadable()
	}
	// An interrupted run may have been given a place that this one was not.
	for _, attempt := range []*journal.Attempt{record.Current, record.Next} {
		f.offers = append(f.offers, s.leftBy(ctx, attempt, record.Spent, f)...)
	}
	f.fresh, f.err = pick(candidates, record.Refused)
	// A token that may be spent is seen to its end before any other.
	if next := record.Next; next != nil && next.Token != "" && (next.Refusal == "" || len(candidates) == 0) {
		if token := f.token(next.Token); token != nil {
			f.more = slices.ContainsFunc(candidates, func(o offer) bool { return o.token.digest() != next.Token })
			f.fresh, f.err = token, nil
		}
	}
	f.offers = append(f.offers, s.copiesElsewhere(f, record)...)
	if f.fresh != nil && f.fresh.Kind == Bare {
		f.fresh, f.err = f.fresh.forTarget(spec.Target)
	}
	if f.fresh != nil && spec.Target != "" && spec.Target != f.fresh.Kind {
		f.fresh, f.err = nil, fault.New(fault.Usage, "the join has a %s section, but its token is for %s", spec.Target, f.fresh.Kind).
			Next("give each token to the join that it was minted for")
	}
	return f
}

// done reports whether a token is spent, or was refused and has since given way to one that was not.
func done(record *journal.Record, digest string) bool {
	superseded := (record.Current != nil || record.Left != nil) && (record.Next == nil || record.Next.Token != digest)
	return slices.Contains(record.Spent, digest) || superseded && slices.Contains(record.Refused, digest)
}

// unreadable reports whether the place could not be looked at, as opposed to holding something else.
func (o offer) unreadable() bool { return o.err != nil && !fault.Is(o.err, fault.Usage) }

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
			f.unreadable[c.Place] = o.unreadable()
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
	if o, ok := s.strayToken(spec.Name); ok {
		return fault.New(fault.NoToken, "no token found in %s; the one in %s is for %q, which has no config",
			where, o.place, o.join).
			Next("if it is meant for this join, %s; or else mint a token for it", s.cure(spec.Name, o.join, o.place))
	}
	return fault.New(fault.NoToken, "no token found in %s", where).
		Next("mint a token and put it there, or pass one with --token-file")
}
