// Package consul mints, tracks and sweeps Consul tickets, and bootstraps a cluster's ACLs.
package consul

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

const (
	kind           = "consul"
	modeTicket     = "ticket"
	modeAutoConfig = ticket.ConsulAutoConfig
	recordsPrefix  = "tokenjoin/records/"
)

type object = map[string]any

// Operator is a connection to Consul with the operator's rights.
type Operator struct {
	api     hashi.Client
	cas     []*x509.Certificate
	network pinned.Network
	// name is what the operator's own CLI is told to expect in the server's certificate.
	name string
	log  *slog.Logger

	introductions *introductions
}

// NewOperator finds Consul as its CLI does. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, log *slog.Logger) (*Operator, error) {
	address := cmp.Or(getenv("CONSUL_HTTP_ADDR"), "127.0.0.1:8500")
	if ssl, _ := strconv.ParseBool(getenv("CONSUL_HTTP_SSL")); ssl {
		address = strings.TrimPrefix(address, "http://")
	} else if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	endpoint := hashi.NewEndpoint(getenv, "CONSUL", "CONSUL_HTTP_ADDR", address)
	client, cas, err := endpoint.Open(network)
	if err != nil {
		return nil, err
	}
	token := getenv("CONSUL_HTTP_TOKEN")
	if path := getenv("CONSUL_HTTP_TOKEN_FILE"); path != "" {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fault.New(fault.Usage, "CONSUL_HTTP_TOKEN_FILE: %w", err).Next("check the path")
		}
		token = cmp.Or(paste.Token(string(data)), token)
	}
	o := &Operator{api: hashi.Consul.Client(client, secret.New(strings.TrimSpace(token)), ""), cas: cas, network: network, name: endpoint.ServerName, log: log}
	o.introductions = new(introductions)
	if basic := getenv("CONSUL_HTTP_AUTH"); basic != "" {
		o.api.Authorization = secret.New("Basic " + base64.StdEncoding.EncodeToString([]byte(basic)))
	}
	return o, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.api.Conn.Hangup() }

var advice = operator.Advice{
	Prefix: "CONSUL",
	Denied: func(err error) bool {
		return errors.Is(err, hashi.ErrDenied)
	},
	Rights: `set CONSUL_HTTP_TOKEN to a token with acl = "write" and with write on key_prefix "tokenjoin/"`,
}

func (o *Operator) patiently(ctx context.Context, request func() error) error {
	return operator.Patiently(ctx, o.log, advice, request)
}

func (o *Operator) do(ctx context.Context, method, path string, in, out any) error {
	return o.patiently(ctx, func() error { return o.api.Do(ctx, method, path, in, out) })
}

// ask reads from the operator's own agent, which checks the token by itself and may be behind.
func (o *Operator) ask(ctx context.Context, path string, out any) error {
	return o.patiently(ctx, func() error { return o.api.Recheck(ctx, o.api.Do(ctx, http.MethodGet, path, nil, out)) })
}

func (o *Operator) txn(ctx context.Context, steps ...hashi.KV) error {
	return o.patiently(ctx, func() error { _, err := o.api.Txn(ctx, steps...); return err })
}

func (o *Operator) list(ctx context.Context, prefix string) (entries []hashi.KV, err error) {
	err = o.do(ctx, http.MethodGet, "/v1/kv/"+prefix+"?recurse&consistent", nil, &entries)
	if errors.Is(err, hashi.ErrNotFound) {
		return nil, nil
	}
	return entries, err
}

// create makes an ACL object whose id or name we chose, so that finding it there means an earlier try made it.
func (o *Operator) create(ctx context.Context, path string, in any) error {
	if err := o.do(ctx, http.MethodPut, path, in, nil); !errors.Is(err, hashi.ErrExists) {
		return err
	}
	return nil
}

// gone turns "there is no such object", however this version says it, into success.
func gone(err error) error {
	if errors.Is(err, hashi.ErrNotFound) || errors.Is(err, hashi.ErrUnknownToken) {
		return nil
	}
	return err
}

func (o *Operator) deleteToken(ctx context.Context, accessor string) error {
	return gone(o.do(ctx, http.MethodDelete, "/v1/acl/token/"+url.PathEscape(accessor), nil, nil))
}

func (o *Operator) deletePolicy(ctx context.Context, name string) error {
	var policy struct{ ID string }
	err := o.do(ctx, http.MethodGet, "/v1/acl/policy/name/"+url.PathEscape(name), nil, &policy)
	if err == nil && policy.ID != "" {
		err = o.do(ctx, http.MethodDelete, "/v1/acl/policy/"+url.PathEscape(policy.ID), nil, nil)
	}
	return gone(err)
}
