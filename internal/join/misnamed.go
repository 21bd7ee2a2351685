package join

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrMisnamed means that a token came under another name than the settings that seem meant for it.
var ErrMisnamed = errors.New("the token and the config name different joins")

// misnamed looks for a configured join that lacks a token, while this one has a token and no config. It is an
// error if that join has a section for this kind of token, and otherwise a warning.
func (t *task) misnamed(others []otherJoin) error {
	if _, configured := t.config.Find(t.name); configured || t.fresh == nil || holds(t.record) {
		return nil
	}
	for _, o := range others {
		if !t.lacksToken(o) {
			continue
		}
		cause := fmt.Errorf("%w: the %s token is for %q, which has no config, and %q has no token",
			ErrMisnamed, t.fresh.Kind, t.name, o.spec.Name)
		cure := t.cure(o.spec.Name, t.name, t.placeOf(t.fresh))
		// With --token-file, the user has said which join the token is for.
		if o.spec.Target == t.fresh.Kind && t.req.Token == nil {
			return fault.New(fault.Usage, "%w", cause).
				Next("%s. If they are two joins, add `%s: {}` under `joins`. The token is unspent", cure, t.name)
		}
		t.warnOnce(fmt.Sprintf("%v; if they are one join, %s", cause, cure))
	}
	return nil
}

// lacksToken reports whether a configured join cannot be made until somebody gives it a token.
func (t *task) lacksToken(o otherJoin) bool {
	if !o.configured || holds(o.record) || o.err != nil || o.fresh != nil && o.fresh.digest() != t.fresh.digest() {
		return false
	}
	target, err := t.target(o.spec.Target)
	_, onlyTries := target.(KeySharer)
	return err != nil || onlyTries || !target.Tokenless(o.spec)
}

func (f found) placeOf(token *Token) config.Place {
	return f.offers[slices.IndexFunc(f.offers, func(o offer) bool { return o.token.digest() == token.digest() })].place
}

// cure says how to give a configured join the token that was offered to another name.
func (s *survey) cure(configured, offered string, place config.Place) string {
	cure := fmt.Sprintf("rename %q to %q in the config", configured, offered)
	if source, err := s.source(place.Source); err == nil && source.CheckKey(place.Key) == nil {
		cure += fmt.Sprintf(", or give it `source: {%s: %q}`", place.Source, place.Key)
	}
	return cure
}

// strayToken returns an unspent token that was offered to a join with no config, while the named one has config.
func (s *survey) strayToken(name string) (offer, bool) {
	if _, configured := s.config.Find(name); !configured {
		return offer{}, false
	}
	for _, o := range s.offers {
		if _, configured := s.config.Find(o.join); configured || o.token == nil {
			continue
		}
		if record, err := s.Journal.Load(o.join); err == nil && !holds(record) && !done(record, o.token.digest()) {
			return o, true
		}
	}
	return offer{}, false
}
