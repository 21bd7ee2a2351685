package consul

import "github.com/tokenjoin/tokenjoin/internal/guest/journal"

// Values implements [join.Teller]. With auto_config the agent alone is told the token and the gossip key.
func (*session) Values(answer *journal.Grant) (map[string]any, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	values := map[string]any{"ca": m.CA}
	if m.Mode != modeAutoConfig {
		values["token"], values["gossip_key"] = m.Token, m.GossipKey
	}
	return values, nil
}
