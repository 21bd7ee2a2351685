package vault

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/journal"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Complete implements [join.Completer]. Each reply is saved before the next request, because reading from a
// secrets engine can make a credential too.
func (s *session) Complete(ctx context.Context, answer *journal.Answer) (bool, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return false, err
	}
	paths := slices.Sorted(maps.Values(s.options.Read))
	unread := slices.IndexFunc(paths, func(path string) bool { return m.Secrets[path] == nil })
	loggedOut := m.Mode == modeAppRole && m.Token == ""
	if m.Mode == modeKV || unread < 0 && !loggedOut {
		return false, nil
	}
	if err := s.connect(ctx, m); err != nil {
		return false, err
	}
	if loggedOut {
		wrapped := fields(m.Data)
		id, _ := wrapped["secret_id"].(string)
		if uses, told := wrapped["secret_id_num_uses"].(json.Number); told && uses != "1" {
			m.SecretID, m.SecretAccessor = id, m.secretAccessor()
		}
		err = s.loginAppRole(ctx, m, id)
	} else {
		err = s.read(ctx, m, paths[unread])
	}
	if err != nil {
		return false, err
	}
	return true, s.store(m, answer)
}

// Refresh implements [join.Refresher].
func (s *session) Refresh(ctx context.Context, answer *journal.Answer) error {
	m, err := decodeMembership(answer)
	if err != nil {
		return err
	}
	for _, path := range s.options.Read {
		if slices.Contains(m.Leased, path) {
			continue
		}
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
	full, _, err := a.kvPath(ctx, path)
	if err != nil {
		return err
	}
	r, err := a.do(ctx, http.MethodGet, full, nil)
	const again = ", then run again; no new token is needed while this machine's is valid"
	switch {
	case errors.Is(err, ErrNamespace):
		return err
	case rest.Says(err, "invalid token"):
		return fault.New(fault.Refused, "cannot read %w: this machine's token has expired or was revoked", err).Next("join again with a fresh token")
	case rest.Status(err) == http.StatusForbidden:
		return fault.New(fault.Refused, "cannot read %w", err).Next("add read on %q to one of the policies %v"+again, full, m.Policies)
	case rest.Status(err) == http.StatusNotFound:
		return fault.New(fault.Refused, "there is no secret at %s", full).Next("write it, or correct vault.read" + again)
	case fault.Is(err, fault.Refused):
		return fault.New(fault.Refused, "cannot read %w", err).Next("correct what Vault objects to" + again)
	case err != nil:
		return err
	}
	if m.Secrets == nil {
		m.Secrets = map[string]json.RawMessage{}
	}
	if r.LeaseID != "" {
		m.Leased = append(m.Leased, path)
	}
	m.Secrets[path], err = json.Marshal(fields(r.Data))
	return err
}
