// Package nomad mints, tracks and sweeps Nomad tickets, lists and revokes machines, and bootstraps a cluster's ACLs.
package nomad

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/connection"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

const kind = "nomad"

type object = map[string]any

// Operator is a connection to Nomad with the operator's rights. It is safe for concurrent use.
type Operator struct {
	conn connection.Conn
}

// New makes no request.
func New(endpoint hashi.Endpoint, network pinned.Network, log *slog.Logger) (*Operator, error) {
	const rights = `a management token, or for a new client to one with node { policy = "write" }`
	conn, err := connection.Open(hashi.Nomad, endpoint, network, log, rights)
	if err != nil {
		return nil, err
	}
	return &Operator{conn: conn}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.conn.Close() }

// agentRegion asks the operator's own agent. That checks the token by itself, where any other request has the
// leader do so, and may be behind: it is asked again if the leader knows ours as a management token.
func (o *Operator) agentRegion(ctx context.Context) (string, error) {
	var self struct {
		Member struct{ Tags struct{ Region string } }
	}
	err := o.conn.Retry(ctx, func() error {
		err := o.conn.API.Do(ctx, http.MethodGet, "/v1/agent/self", nil, &self)
		if !errors.Is(err, hashi.ErrDenied) {
			return err
		}
		if ours, again := o.conn.API.NomadSelf(ctx); fault.IsTemporary(again) {
			return again
		} else if !ours.Management() {
			return err
		}
		return o.conn.API.CatchingUp()
	})
	return self.Member.Tags.Region, err
}
