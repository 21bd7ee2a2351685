package vault

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Complete implements [join.Completer]. Each reply is saved before the next request, because reading from a
// secrets engine can make a credential too.
func (s *session) Complete(ctx context.Context, answer *journal.Grant) (bool, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return false, err
	}
	unread := slices.DeleteFunc(s.paths(), func(path string) bool { return m.Secrets[path] != nil })
	loggedOut := m.Mode == modeAppRole && m.Token == ""
	if m.Mode == modeKV || len(unread) == 0 && !loggedOut && !m.Untried {
		return false, nil
	}
	if err := s.connect(ctx, m); err != nil {
		return false, err
	}
	if loggedOut {
		wrapped := hashi.Fields(m.Data)
		id, _ := wrapped["secret_id"].(string)
		if uses, told := wrapped["secret_id_num_uses"].(json.Number); told && uses != "1" {
			m.SecretID, m.SecretAccessor = id, m.secretAccessor()
		}
		err = s.loginAppRole(ctx, m, id)
	} else {
		err = s.use(ctx, m, unread)
	}
	if err != nil {
		return false, err
	}
	return m.Untried || len(unread) > 0, s.store(m, answer)
}

// use reads one secret, or with none to read tries the token. If that token will not do, it logs in again once:
// a renewal could not, since it waits for the join to finish.
func (s *session) use(ctx context.Context, m *membership, unread []string) error {
	fresh := freshToken
	if s.canLogIn(m) {
		fresh = "run again"
	}
	err := checkUses(m.Uses, len(unread), fresh)
	if len(unread) == 0 {
		err = s.try(ctx, m, secret.New(m.Token))
	} else if err == nil {
		err = s.read(ctx, m, unread[0])
	}
	m.Untried = false
	switch {
	case !s.canLogIn(m), !errors.Is(err, ErrUses) && !errors.Is(err, ErrRevoked):
		return err
	case !s.loggedIn:
		return s.logInAgain(ctx, m)
	case errors.Is(err, ErrRevoked):
		return fault.Of(err).Next("check the role's token_ttl, token_num_uses and token_bound_cidrs, then run again")
	}
	return err
}

// Refresh implements [join.Refresher].
func (s *session) Refresh(ctx context.Context, answer *journal.Grant) error {
	m, err := decodeMembership(answer)
	if err != nil {
		return err
	}
	paths := slices.DeleteFunc(s.paths(), func(path string) bool { return slices.Contains(m.Leased, path) })
	if err := checkUses(m.Uses, len(paths), s.replacement(m)); err != nil {
		return err
	}
	for _, path := range paths {
		if err := s.connect(ctx, m); err != nil {
			return err
		}
		if err := s.read(ctx, m, path); err != nil {
			return err
		}
	}
	answer.Data, err = json.Marshal(m)
	return err
}

func (s *session) read(ctx context.Context, m *membership, path string) error {
	a := s.api(m, secret.New(m.Token))
	full, _, err := a.KVPath(ctx, path)
	if err != nil {
		return err
	}
	r, err := a.Call(ctx, http.MethodGet, full, nil)
	const again = ", then run again; no new token is needed while this machine's is valid"
	switch {
	case errors.Is(err, hashi.ErrNamespace):
		return err
	case errors.Is(err, hashi.ErrUnknownToken):
		return s.rejected(m, err)
	case errors.Is(err, hashi.ErrTooLarge):
		return fault.Of(err).Next("split it into smaller secrets" + again)
	case errors.Is(err, hashi.ErrDenied):
		if err := s.try(ctx, m, a.Token); err != nil { // then no policy would help
			return err
		}
		return fault.New(fault.Refused, "cannot read %w", err).Next("add read on %q to one of the policies %v"+again, full, m.Policies)
	case errors.Is(err, hashi.ErrNotFound):
		return fault.New(fault.Refused, "there is no secret at %s", full).Next("write it, or correct vault.read" + again)
	case fault.Is(err, fault.Refused):
		return fault.New(fault.Refused, "cannot read %w", err).Next("correct what Vault objects to" + again)
	case err != nil:
		return err
	}
	if m.Counted { // others may have used it, and a read that failed took a use too
		if err := s.try(ctx, m, a.Token); err != nil {
			return err
		}
		m.Uses = max(m.Uses-1, 0)
	}
	if m.Secrets == nil {
		m.Secrets = map[string]json.RawMessage{}
	}
	if r.LeaseID != "" {
		m.Leased = append(m.Leased, path)
	}
	m.Secrets[path], err = json.Marshal(hashi.Fields(r.Data))
	return err
}
