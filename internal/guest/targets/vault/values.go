package vault

import (
	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Values implements [join.Teller].
func (s *session) Values(answer *journal.Grant) (map[string]any, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	values := map[string]any{"url": pinned.URL(m.Addresses[0]), "ca": m.Bundle}
	if m.Mode == modeKV {
		values["data"] = hashi.Fields(m.Data)
		return values, nil
	}
	secrets := map[string]any{}
	for name, path := range s.options.Read {
		secrets[name] = hashi.Fields(m.Secrets[path])
	}
	values["token"], values["secrets"] = m.Token, secrets
	return values, nil
}
