// Package connection is an operator's connection to Consul, Vault or Nomad: it repeats the requests that are safe
// to repeat, and says which setting to change when one fails for good.
package connection

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Conn is a value, and safe for concurrent use. Copy it to change a field of API.
type Conn struct {
	// API sends a request once.
	API hashi.Client
	// CAs are none if the system's roots prove the server.
	CAs []*x509.Certificate
	// ServerName is what the operator has said to expect in the server's certificate.
	ServerName string
	Log        *slog.Logger

	rights string
}

// Open reads the endpoint's files, and makes no request. rights describes a token that may do the operator's work.
func Open(s *hashi.Server, e hashi.Endpoint, network pinned.Network, log *slog.Logger, rights string) (Conn, error) {
	api, cas, err := s.Open(e, network)
	return Conn{API: api, CAs: cas, ServerName: e.ServerName, Log: log, rights: rights}, err
}

// Close drops the idle connections. A later request makes a new one.
func (c Conn) Close() { c.API.Conn.Hangup() }

// As returns the connection with another token.
func (c Conn) As(token secret.Value) Conn {
	c.API.Token = token
	return c
}

// Retry waits out an election or a busy server, so request must be safe to repeat.
func (c Conn) Retry(ctx context.Context, request func() error) error {
	return c.Advise(retry.Do(ctx, c.Log, request))
}

// Advise gives a refusal its next step.
func (c Conn) Advise(err error) error {
	switch s := c.API.Server; {
	case fault.Is(err, fault.Unproven):
		return fault.Of(err).Next("set %s to the servers' CA, and %s if their certificate has another name",
			s.Variable("CACERT"), s.Variable("TLS_SERVER_NAME"))
	case errors.Is(err, hashi.ErrStandby):
		return fault.Of(err).Next("point %s at the active server, or wait until there is one", s.AddressVariable)
	case errors.Is(err, hashi.ErrDenied):
		return fault.Of(err).Next("set %s to %s", s.TokenVariable, c.rights)
	case fault.Is(err, fault.Refused) && fault.Of(err).Hint == "":
		return fault.Of(err).Next("correct what the server objects to, then run again")
	}
	return err
}

// Do is [hashi.Client.Do] for a request that is safe to repeat.
func (c Conn) Do(ctx context.Context, method, path string, in, out any) error {
	return c.Retry(ctx, func() error { return c.API.Do(ctx, method, path, in, out) })
}

// Call is [hashi.Client.Call] for a request that is safe to repeat.
func (c Conn) Call(ctx context.Context, method, path string, in any) (r *hashi.Reply, err error) {
	err = c.Retry(ctx, func() error { r, err = c.API.Call(ctx, method, path, in); return err })
	return r, err
}

// Ready waits for a server that can serve.
func (c Conn) Ready(ctx context.Context) error {
	return c.Retry(ctx, func() error { return c.API.Ready(ctx) })
}

// Foreign is an [operator.Tracker]'s error for a ticket that another cluster may have minted.
func (c Conn) Foreign() error {
	return fault.New(fault.Usage, "%s: %w", c.API.Conn.Address, operator.ErrForeign).
		Next("point %s at the cluster that it was minted for", c.API.Server.AddressVariable)
}
