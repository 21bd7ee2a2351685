// Package vault mints, tracks and cancels Vault tickets, lists and revokes their machines, and keeps bootstrap secrets
// in Vault.
package vault

import (
	"context"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator/connection"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

type object = map[string]any

// Operator is a connection to Vault with the operator's rights. It is safe for concurrent use.
type Operator struct {
	conn connection.Conn
}

// New makes no request.
func New(endpoint hashi.Endpoint, network pinned.Network, log *slog.Logger) (*Operator, error) {
	const rights = "a valid token whose policy allows that path"
	conn, err := connection.Open(hashi.Vault, endpoint, network, log, rights)
	if err != nil {
		return nil, err
	}
	conn.API.Conn.KeepIdle(lookups)
	return &Operator{conn: conn}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.conn.Close() }

// ready waits for a server that can serve.
func (o *Operator) ready(ctx context.Context) error {
	return o.conn.Retry(ctx, func() error {
		if err := o.conn.API.Ready(ctx); err != nil {
			return err
		}
		return o.conn.API.CheckNamespace(ctx)
	})
}

func (o *Operator) kvPath(ctx context.Context, path string) (full string, version int, err error) {
	err = o.conn.Retry(ctx, func() error { full, version, err = o.conn.API.KVPath(ctx, path); return err })
	return full, version, err
}
