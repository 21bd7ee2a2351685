package vault

import (
	"cmp"
	"context"
	"crypto/x509"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Operator is a connection to Vault with the operator's rights.
type Operator struct {
	api  api
	cas  []*x509.Certificate
	name string
	log  *slog.Logger
}

// NewOperator finds Vault as its CLI does. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, log *slog.Logger) (*Operator, error) {
	endpoint := rest.NewEndpoint(getenv, "VAULT", "VAULT_ADDR", cmp.Or(getenv("VAULT_ADDR"), "https://127.0.0.1:8200"))
	client, cas, err := endpoint.Open(network)
	if err != nil {
		return nil, err
	}
	token := getenv("VAULT_TOKEN")
	if home := getenv("HOME"); token == "" && home != "" {
		saved, _ := os.ReadFile(filepath.Join(home, ".vault-token")) // without one, Vault says what is missing
		token = string(saved)
	}
	a := api{client: client, token: secret.New(strings.TrimSpace(token)), namespace: trim(getenv("VAULT_NAMESPACE"))}
	return &Operator{api: a, cas: cas, name: endpoint.ServerName, log: log}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.api.client.Hangup() }

// ready waits for a server that can serve.
func (o *Operator) ready(ctx context.Context) error {
	return o.patiently(ctx, func() error {
		if err := pinned.Check(ctx, o.api.client, probe); err != nil {
			return err
		}
		return o.api.checkNamespace(ctx)
	})
}

var advice = operator.Advice{
	Prefix: "VAULT",
	Denied: func(err error) bool { return rest.Status(err) == http.StatusForbidden },
	Rights: "set VAULT_TOKEN to a valid token whose policy allows that path",
}

func (o *Operator) patiently(ctx context.Context, request func() error) error {
	return operator.Patiently(ctx, o.log, advice, request)
}

func (o *Operator) do(ctx context.Context, a api, method, path string, in any) (r *reply, err error) {
	err = o.patiently(ctx, func() error { r, err = a.do(ctx, method, path, in); return err })
	return r, err
}

func (o *Operator) kvPath(ctx context.Context, path string) (full string, version int, err error) {
	err = o.patiently(ctx, func() error { full, version, err = o.api.kvPath(ctx, path); return err })
	return full, version, err
}
