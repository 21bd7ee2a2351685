package discover

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// FindTokens gathers the join's tokens. When one place is named, only that can supply the token, and the others
// matter only for copies of it.
func (j *Join) FindTokens(ctx context.Context) {
	inv, named := j.Inventory, j.named()
	j.Offers, j.Unreadable, j.MoreTokens = nil, map[config.Place]bool{}, false
	var places []config.Place
	if named != nil && (!inv.unasked || !inv.Sources.IsRemote(*named)) {
		places = inv.places(j.Name, *named)
	}
	if j.Misconfigured { // reading a pipe would lose its token
		places = slices.DeleteFunc(places, inv.Sources.IsStream)
	}
	for _, place := range places {
		j.Offers = append(j.Offers, inv.read(ctx, j.Name, place)...)
	}
	j.addOffers(func(o Offer) bool { return o.Join == j.Name })
	var candidates []Offer
	for _, o := range j.Offers {
		j.Unreadable[o.Place] = o.unreadable()
		if (named == nil || slices.Contains(places, o.Place)) && !j.Record.Done(o.Digest) {
			candidates = append(candidates, o)
		}
	}
	j.readRecordedPlaces(ctx)

	j.Fresh, j.TokenErr = pick(candidates, j.Record.Refused)
	// A token that may be spent is seen to its end before any other.
	if attempt := j.Record.TokenAttempt(); attempt != nil && (attempt.Refusal == "" || len(candidates) == 0) {
		if token := j.Token(attempt.Token); token != nil {
			j.MoreTokens = slices.ContainsFunc(candidates, func(o Offer) bool { return o.Digest != attempt.Token })
			j.Fresh, j.TokenErr = token, nil
		}
	}
	// Where the join's tokens are on offer under other names, they are erased too.
	own := append([]string{j.Fresh.Digest()}, j.Record.Sent()...)
	j.addOffers(func(o Offer) bool { return slices.Contains(own, o.Digest) && o.Token.SingleUse() })
	if j.Fresh != nil {
		j.Fresh, j.TokenErr = j.matchConfig(*j.Fresh)
	}
	if j.Misconfigured {
		j.TokenErr = j.badConfig()
	}
}

func (j *Join) addOffers(wanted func(Offer) bool) {
	for _, o := range j.Inventory.offers {
		if wanted(o) && !j.offeredIn(o.Place) {
			j.Offers = append(j.Offers, o)
		}
	}
}

// matchConfig lets the join's section say what a bare token does not, and refuses a token that contradicts it.
func (j *Join) matchConfig(token target.Token) (*target.Token, error) {
	if token.Kind == target.Bare {
		if token.Kind = j.Settings().Target; token.Kind == "" {
			return nil, fault.New(fault.Usage, "the token does not say which server it is for").
				Next("give the join a section for its target, and `addresses`, in the config")
		}
	}
	if section := j.config.Target; section != "" && section != token.Kind {
		return nil, fault.New(fault.Usage, "the join has a %s section, but its token is for %s", section, token.Kind).
			Next("give each token to the join that it was minted for")
	}
	return &token, nil
}

// unreadable reports whether the place could not be looked at, as opposed to holding something else.
func (o Offer) unreadable() bool {
	return o.Err != nil && (!fault.Is(o.Err, fault.Usage) || isMistake(o.Err))
}

func (j *Join) named() *config.Place { return cmp.Or(j.flags.Token, j.Settings().Source) }

// locations lists every place in which the record has seen a token.
func locations(record *journal.Record) []journal.TokenLocation {
	all := slices.Clone(record.Locations)
	for _, e := range record.Pending {
		all = append(all, e.Locations...)
	}
	return all
}

// readRecordedPlaces finds the tokens that are still where the journal last saw them. An interrupted run may have
// been given a place that this one was not.
func (j *Join) readRecordedPlaces(ctx context.Context) {
	known := j.Record.Spent
	if attempt := j.Record.TokenAttempt(); attempt != nil {
		known = append(slices.Clip(known), attempt.Token)
	}
	for _, l := range locations(j.Record) {
		if l.State == journal.Erased || j.offeredIn(l.Place) {
			continue
		}
		for _, o := range j.Inventory.read(ctx, j.Name, l.Place) {
			if j.Unreadable[l.Place] = o.unreadable(); slices.Contains(known, o.Digest) {
				j.Offers = append(j.Offers, o)
			}
		}
	}
}

func (j *Join) offeredIn(place config.Place) bool {
	return slices.ContainsFunc(j.Offers, func(o Offer) bool { return o.Place == place })
}

// offer returns the first offer of the token with the given digest, or an empty one.
func (j *Join) offer(digest string) Offer {
	if i := slices.IndexFunc(j.Offers, func(o Offer) bool { return o.Digest == digest }); i >= 0 && digest != "" {
		return j.Offers[i]
	}
	return Offer{}
}

// Token returns the token with the given digest, if it is still to be had.
func (j *Join) Token(digest string) *target.Token { return j.offer(digest).Token }

// TokenFiles lists the files from which the join takes its token, or has taken it.
func (j *Join) TokenFiles() (paths []string) {
	var places []config.Place
	if named := j.named(); named != nil {
		places = append(places, *named)
	}
	for _, o := range j.Offers {
		places = append(places, o.Place)
	}
	for _, l := range j.Record.Locations {
		places = append(places, l.Place)
	}
	for _, place := range places {
		if sources := j.Inventory.Sources; sources.IsFile(place) && strings.HasPrefix(place.Key, "/") &&
			!sources.IsStream(place) {
			paths = append(paths, place.Key)
		}
	}
	return paths
}

// pick returns the one token among candidates. A token that the server has refused gives way to any other,
// since it may sit where it cannot be removed.
func pick(candidates []Offer, refused []string) (*target.Token, error) {
	untried := slices.DeleteFunc(slices.Clone(candidates), func(o Offer) bool {
		return slices.Contains(refused, o.Digest)
	})
	if len(untried) > 0 {
		candidates = untried
	}
	if len(candidates) == 0 {
		return nil, nil
	}
	first := candidates[0]
	for _, o := range candidates {
		if o.Err != nil {
			return nil, o.Err
		}
		if o.Digest != first.Digest {
			return nil, fault.New(fault.Usage, "%w for one join: one in %s and one in %s", source.ErrTwoTokens,
				first.Place, o.Place).
				Next("remove one of them, or give it a join of its own; neither was spent")
		}
	}
	return first.Token, nil
}

// NoToken is the error of a join that needs a token and has none.
func (j *Join) NoToken() error {
	inv := j.Inventory
	searched := inv.searched
	if named := j.named(); named != nil {
		searched = []string{named.String()}
	}
	where := strings.Join(append([]string{strings.Join(searched, " or ")}, inv.Ignored...), "; ignored ")
	if o, ok := j.strayToken(); ok {
		return fault.New(fault.NoToken, "no token found in %s; the one in %s is for %q, which has no config", where,
			o.Place, o.Join).
			Next("if it is meant for this join, %s; or else mint a token for it", inv.cure(j.Name, o.Join, o.Place))
	}
	return fault.New(fault.NoToken, "no token found in %s", where).
		Next("mint a token and put it there, or pass one with --token-file")
}
