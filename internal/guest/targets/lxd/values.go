package lxd

import "github.com/tokenjoin/tokenjoin/internal/guest/journal"

// Values implements [join.Teller].
func (*session) Values(answer *journal.Grant) (map[string]any, error) {
	m, err := decodeMembership(answer.Data)
	if err != nil {
		return nil, err
	}
	return map[string]any{"client_cert": m.Cert, "client_key": m.Key, "server_cert": m.ServerCert}, nil
}
