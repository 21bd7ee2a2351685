package join

import (
	"errors"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// ErrSameToken means that two joins were offered one token. The server would refuse the second as if a thief
// had been first.
var ErrSameToken = errors.New("one token for two joins")

// singleUse is false for no token, and for a JWT, with which several joins may log in.
func singleUse(token *Token) bool {
	return token != nil && (token.Kind != Bare || token.Text.IsUUID())
}

// sent reports whether a join has spent a token, or may have.
func sent(record *journal.Record, digest string) bool {
	next := record.Next
	return slices.Contains(record.Spent, digest) || next != nil && next.Token == digest && next.Refusal == ""
}

// offeredTwice refuses a token that another join has sent, or that one ahead of it in this run is about to send.
func (t *task) offeredTwice(others []otherJoin) error {
	digest := t.fresh.digest()
	if !singleUse(t.token(digest)) || sent(t.record, digest) {
		return nil
	}
	order := t.ordered()
	for _, o := range others {
		ahead := slices.Contains(order[:max(0, slices.Index(order, t.name))], o.spec.Name)
		if sent(o.record, digest) || ahead && o.fresh.digest() == digest {
			return fault.New(fault.Usage, "%w: the token in %s is also that of the join %q",
				ErrSameToken, t.placeOf(t.fresh), o.spec.Name).
				Next("a token works once: mint another for %q, or remove that join", t.name)
		}
	}
	return nil
}

// merelyCopy reports whether an offer only repeats the token of another join, under a name that has no config.
// names are the joins that have been chosen so far.
func (s *survey) merelyCopy(o offer, names []string) bool {
	if !singleUse(o.token) {
		return false
	}
	digest := o.token.digest()
	for name, record := range s.records() {
		if sent(record, digest) {
			return name != o.join
		}
	}
	return len(s.req.Names) == 0 && slices.ContainsFunc(s.offers, func(other offer) bool {
		spec, _ := s.config.Find(other.join)
		return other.token.digest() == digest && spec.Source == nil && slices.Contains(names, other.join)
	})
}

// copiesElsewhere lists where a join's tokens are on offer under other names, so that they are erased there too.
func (s *survey) copiesElsewhere(f found, record *journal.Record) []offer {
	return slices.DeleteFunc(slices.Clone(s.offers), func(o offer) bool {
		digest := o.token.digest()
		return !singleUse(o.token) || f.holds(o.place) || digest != f.fresh.digest() && !sent(record, digest)
	})
}
