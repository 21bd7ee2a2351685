package nomad

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"net/http"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Operator is a connection to Nomad with the operator's rights.
type Operator struct {
	api  api
	cas  []*x509.Certificate
	name string
	log  *slog.Logger
}

// NewOperator finds Nomad as its CLI does. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, log *slog.Logger) (*Operator, error) {
	endpoint := rest.NewEndpoint(getenv, "NOMAD", "NOMAD_ADDR", cmp.Or(getenv("NOMAD_ADDR"), "http://127.0.0.1:4646"))
	client, cas, err := endpoint.Open(network)
	if err != nil {
		return nil, err
	}
	a := api{client, secret.New(strings.TrimSpace(getenv("NOMAD_TOKEN"))), getenv("NOMAD_REGION")}
	return &Operator{api: a, cas: cas, name: endpoint.ServerName, log: log}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.api.client.Hangup() }

func (o *Operator) as(token secret.Value) api { return api{o.api.client, token, o.api.region} }

var advice = operator.Advice{
	Prefix: "NOMAD",
	Denied: denied,
	Rights: `set NOMAD_TOKEN to a management token, or for --node to one with node { policy = "write" }`,
}

func (o *Operator) patiently(ctx context.Context, request func() error) error {
	return operator.Patiently(ctx, o.log, advice, request)
}

func (o *Operator) do(ctx context.Context, a api, method, path string, in, out any) error {
	return o.patiently(ctx, func() error { return a.do(ctx, method, path, in, out) })
}

// agentRegion asks the operator's own agent. That checks the token by itself, where any other request has the
// leader do so, and may be behind: it is asked again if the leader knows ours as a management token.
func (o *Operator) agentRegion(ctx context.Context) (string, error) {
	var self struct {
		Member struct{ Tags struct{ Region string } }
	}
	err := o.patiently(ctx, func() error {
		err := o.api.do(ctx, http.MethodGet, "/v1/agent/self", nil, &self)
		if !denied(err) {
			return err
		}
		var ours aclToken
		if again := o.api.do(ctx, http.MethodGet, "/v1/acl/token/self", nil, &ours); fault.IsTemporary(again) {
			return again
		} else if ours.Type != management {
			return err
		}
		return fault.New(fault.Unreachable, "%s is still catching up with the cluster", o.api.client.Address).Next("run again")
	})
	return self.Member.Tags.Region, err
}
