package lxd

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// halfway is when a certificate of ours is due. Its start, in 1970, says nothing of its age.
func halfway(expires time.Time) time.Time { return expires.AddDate(-validYears/2, 0, 0) }

// Term implements [join.Renewer].
func (s *session) Term(attempt *journal.Attempt) (join.Term, error) {
	m, out, err := s.installed(attempt.Answer)
	if err != nil {
		return join.Term{}, err
	}
	there, err := out.keyPair()
	switch {
	case err != nil:
		return join.Term{}, err
	case !m.homemade():
		return join.Term{Never: "tokenjoin did not make the key pair, and leaves it to whoever did"}, nil
	case cmp.Or(there.Key, m.Key) != m.Key || cmp.Or(there.Cert, m.Cert) != m.Cert:
		return join.Term{Never: "the key pair in " + out.dir + " is no longer the one that joined"}, nil
	}
	return join.Term{Due: halfway(attempt.Answer.Expires)}, nil
}

func (s *session) installed(answer *journal.Grant) (*membership, *folder, error) {
	m, err := decodeMembership(answer.Data)
	if err != nil {
		return nil, nil, err
	}
	out, err := s.folder(m.Dir)
	return m, out, err
}

// Propose implements [join.Renewer]. The claim is the next key pair.
func (s *session) Propose(ctx context.Context, answer *journal.Grant, force bool) (_ json.RawMessage, err error) {
	if s.member, s.out, err = s.installed(answer); err != nil {
		return nil, err
	}
	if s.Claim == nil {
		if err := s.checkUnshared(); err != nil {
			return nil, err
		}
	}
	if _, err := s.rejoin(ctx, answer); err != nil {
		return nil, err
	}
	now := cmp.Or(s.link.Seen().Time, time.Now())
	switch {
	case !force && now.Before(halfway(answer.Expires)):
		return nil, join.ErrNotDue
	case s.Claim != nil:
		return s.Claim, nil
	case !s.link.trusted():
		return nil, s.revoked()
	}
	pair, err := newKeyPair(now)
	if err == nil {
		s.Claim, err = json.Marshal(pair)
	}
	return s.Claim, err
}

func (s *session) revoked() error {
	return fault.New(fault.Refused, "%s: %w", s.link.Address, ErrNotTrusted).Next("it has expired or was removed on the host; mint a token and join again")
}

// checkUnshared refuses to replace a pair that some other server may know, and could not be told of.
func (s *session) checkUnshared() error {
	users, err := s.out.otherRemotes(s.member.Fingerprint)
	if err != nil {
		return err
	}
	for _, k := range s.sharers(s.member.keyPair) {
		users = append(users, "the join "+k.Join)
	}
	if len(users) == 0 {
		return nil
	}
	return fault.New(fault.Usage, "the key pair in %s is also used by %s, which a new pair would lock out", s.out.dir, strings.Join(users, " and ")).
		Next("nothing was changed; to be renewed, a join needs an `out` folder with no other server in it")
}

// Renew implements [join.Renewer]. Whatever became of a request, the server is asked which pair it trusts.
func (s *session) Renew(ctx context.Context, answer *journal.Grant) (join.Renewal, error) {
	m, old := *s.member, s.link
	if json.Unmarshal(s.Claim, &m.keyPair) != nil {
		return join.Renewal{}, fault.New(fault.Local, "the journal's next key pair %w", journal.ErrDamaged).Next("join with a fresh token")
	}
	next, err := s.connect(ctx, []string{old.Address}, m.Fingerprint, m.keyPair)
	if err != nil {
		return join.Renewal{}, err
	}
	defer next.race.Close()
	if old.trusted() {
		if err := s.checkUnshared(); err != nil {
			return join.Renewal{}, err
		}
	}
	overlaps := old.trusted()
	if !next.trusted() {
		if overlaps, err = s.introduceNext(ctx, next, m.Cert); err != nil {
			return join.Renewal{}, err
		}
	}
	m.Replaces = pinned.Fingerprint(old.cert.Leaf)
	renewed := *answer
	renewed.Details, renewed.Expires = maps.Clone(answer.Details), next.cert.Leaf.NotAfter
	renewed.Details["certificate"] = pinned.Fingerprint(next.cert.Leaf)
	renewed.Data, err = json.Marshal(m)
	return join.Renewal{Answer: &renewed, Reissued: true, Overlaps: overlaps}, err
}

// introduceNext has the server trust the next pair. If it can be trusted beside the old one, the folder never
// holds a pair that the server does not know. A restricted client may only swap one for the other.
func (s *session) introduceNext(ctx context.Context, next *link, cert string) (beside bool, err error) {
	old, failure := s.link, s.revoked()
	if old.trusted() {
		if err := old.addBeside(ctx, next); err != nil || next.trusted() {
			return true, err
		}
		if failure = old.swap(ctx, cert); failure == nil {
			return false, nil
		}
	}
	// An earlier request of ours may have only now got through.
	if err := next.refresh(ctx); err != nil || next.trusted() {
		return true, err
	}
	return false, failure
}

// addBeside copies this client's entry for the next certificate, if the server lets it.
func (l *link) addBeside(ctx context.Context, next *link) error {
	// As a map, it keeps the fields that only Incus has.
	var entry map[string]any
	err := lxdapi.Query(ctx, l.Client, http.MethodGet, l.certificatePath(), nil, &entry)
	if lxdapi.Denied(err) {
		return nil
	} else if err != nil {
		return l.failure(err)
	}
	if entry["restricted"] != false {
		return nil
	}
	delete(entry, "fingerprint")
	entry["certificate"] = base64.StdEncoding.EncodeToString(next.cert.Leaf.Raw)
	if err := lxdapi.Query(ctx, padded{l.Client}, http.MethodPost, "/1.0/certificates", entry, nil); err != nil && lxdapi.Status(err) == 0 {
		return l.failure(err)
	}
	return next.refresh(ctx)
}

// swap changes the certificate of this client's entry, and nothing else of it.
func (l *link) swap(ctx context.Context, cert string) error {
	err := lxdapi.Query(ctx, padded{l.Client}, http.MethodPatch, l.certificatePath(), map[string]string{"certificate": cert}, nil)
	if l.mayBeIdentity(err) {
		err = lxdapi.Query(ctx, padded{l.Client}, http.MethodPatch, l.identityPath(), map[string]string{"tls_certificate": cert}, nil)
	}
	switch lxdapi.Status(err) {
	case http.StatusBadRequest, http.StatusForbidden:
		return fault.New(fault.Refused, "%s would not take a new certificate: %w", l.Address, err).
			Next("the old one still works; before it expires, run `tokenjoin leave` and join with a fresh token")
	case 0:
		if err == nil {
			return nil
		}
	}
	return l.failure(err)
}

// mayBeIdentity reports whether a certificate was not found because LXD keeps it as a fine-grained identity.
func (l *link) mayBeIdentity(err error) bool {
	return lxdapi.Status(err) == http.StatusNotFound && l.has("access_management_tls")
}

func (l *link) certificatePath() string {
	return "/1.0/certificates/" + pinned.Fingerprint(l.cert.Leaf)
}

func (l *link) identityPath() string {
	return "/1.0/auth/identities/tls/" + pinned.Fingerprint(l.cert.Leaf)
}
