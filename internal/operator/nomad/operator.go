// Package nomad mints, tracks and sweeps Nomad tickets, and bootstraps a cluster's ACLs.
package nomad

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Operator is a connection to Nomad with the operator's rights.
type Operator struct {
	api  hashi.Client
	cas  []*x509.Certificate
	name string
	log  *slog.Logger
}

// NewOperator finds Nomad as its CLI does. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, log *slog.Logger) (*Operator, error) {
	endpoint := hashi.NewEndpoint(getenv, "NOMAD", "NOMAD_ADDR", cmp.Or(getenv("NOMAD_ADDR"), "http://127.0.0.1:4646"))
	client, cas, err := endpoint.Open(network)
	if err != nil {
		return nil, err
	}
	a := hashi.Nomad.Client(client, secret.New(strings.TrimSpace(getenv("NOMAD_TOKEN"))), getenv("NOMAD_REGION"))
	return &Operator{api: a, cas: cas, name: endpoint.ServerName, log: log}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.api.Conn.Hangup() }

func (o *Operator) as(token secret.Value) hashi.Client { return o.api.As(token) }

type object = map[string]any

const kind = "nomad"

func conflict(err error) bool { return errors.Is(err, hashi.ErrConflict) }

var advice = operator.Advice{
	Prefix: "NOMAD",
	Denied: func(err error) bool { return errors.Is(err, hashi.ErrDenied) },
	Rights: `set NOMAD_TOKEN to a management token, or for --node to one with node { policy = "write" }`,
}

func (o *Operator) patiently(ctx context.Context, request func() error) error {
	return operator.Patiently(ctx, o.log, advice, request)
}

func (o *Operator) do(ctx context.Context, a hashi.Client, method, path string, in, out any) error {
	return o.patiently(ctx, func() error { return a.Do(ctx, method, path, in, out) })
}

// agentRegion asks the operator's own agent. That checks the token by itself, where any other request has the
// leader do so, and may be behind: it is asked again if the leader knows ours as a management token.
func (o *Operator) agentRegion(ctx context.Context) (string, error) {
	var self struct {
		Member struct{ Tags struct{ Region string } }
	}
	err := o.patiently(ctx, func() error {
		err := o.api.Do(ctx, http.MethodGet, "/v1/agent/self", nil, &self)
		if !errors.Is(err, hashi.ErrDenied) {
			return err
		}
		var ours hashi.NomadToken
		if again := o.api.Do(ctx, http.MethodGet, "/v1/acl/token/self", nil, &ours); fault.IsTemporary(again) {
			return again
		} else if !ours.Management() {
			return err
		}
		return fault.New(fault.Unreachable, "%s is still catching up with the cluster", o.api.Conn.Address).Next("run again")
	})
	return self.Member.Tags.Region, err
}
