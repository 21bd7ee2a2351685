package nomad

import (
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Values implements [join.Teller].
func (*session) Values(answer *journal.Grant) (map[string]any, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	values := map[string]any{"ca": m.Bundle}
	if m.Mode == modeOneTime {
		values["token"], values["url"] = m.Token, pinned.URL(m.Addresses[0])
	}
	return values, nil
}
