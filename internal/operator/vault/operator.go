// Package vault mints, tracks and cancels Vault tickets, and keeps bootstrap secrets in Vault.
package vault

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Operator is a connection to Vault with the operator's rights.
type Operator struct {
	api  hashi.Client
	cas  []*x509.Certificate
	name string
	log  *slog.Logger
}

// NewOperator finds Vault as its CLI does. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, log *slog.Logger) (*Operator, error) {
	endpoint := hashi.NewEndpoint(getenv, "VAULT", "VAULT_ADDR", cmp.Or(getenv("VAULT_ADDR"), "https://127.0.0.1:8200"))
	client, cas, err := endpoint.Open(network)
	if err != nil {
		return nil, err
	}
	token := getenv("VAULT_TOKEN")
	if home := getenv("HOME"); token == "" && home != "" {
		saved, _ := os.ReadFile(filepath.Join(home, ".vault-token")) // without one, Vault says what is missing
		token = string(saved)
	}
	a := hashi.Vault.Client(client, secret.New(strings.TrimSpace(token)), hashi.Trim(getenv("VAULT_NAMESPACE")))
	return &Operator{api: a, cas: cas, name: endpoint.ServerName, log: log}, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.api.Conn.Hangup() }

// ready waits for a server that can serve.
func (o *Operator) ready(ctx context.Context) error {
	return o.patiently(ctx, func() error {
		if err := o.api.Ready(ctx); err != nil {
			return err
		}
		return o.api.CheckNamespace(ctx)
	})
}

var advice = operator.Advice{
	Prefix: "VAULT",
	Denied: func(err error) bool { return errors.Is(err, hashi.ErrDenied) },
	Rights: "set VAULT_TOKEN to a valid token whose policy allows that path",
}

func (o *Operator) patiently(ctx context.Context, request func() error) error {
	return operator.Patiently(ctx, o.log, advice, request)
}

func (o *Operator) do(ctx context.Context, a hashi.Client, method, path string, in any) (r *hashi.Reply, err error) {
	err = o.patiently(ctx, func() error { r, err = a.Call(ctx, method, path, in); return err })
	return r, err
}

func (o *Operator) kvPath(ctx context.Context, path string) (full string, version int, err error) {
	err = o.patiently(ctx, func() error { full, version, err = o.api.KVPath(ctx, path); return err })
	return full, version, err
}
