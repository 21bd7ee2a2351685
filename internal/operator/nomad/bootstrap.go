package nomad

import (
	"context"
	"errors"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Ready implements [bootstrap.Server].
func (o *Operator) Ready(ctx context.Context) error { return o.conn.Ready(ctx) }

// Accessor implements [bootstrap.Server].
func (o *Operator) Accessor(ctx context.Context, token secret.Value) (string, error) {
	var self hashi.NomadToken
	err := o.conn.As(token).Do(ctx, http.MethodGet, "/v1/acl/token/self", nil, &self)
	if errors.Is(err, hashi.ErrDenied) || errors.Is(err, hashi.ErrNotFound) || err == nil && !self.Management() {
		return "", nil
	}
	return self.AccessorID, err
}

// Bootstrap implements [bootstrap.Server].
func (o *Operator) Bootstrap(ctx context.Context, want secret.Value) (secret.Value, error) {
	var token hashi.NomadToken
	body := object{"BootstrapSecret": want.Reveal()}
	err := o.conn.API.As(secret.Value{}).Do(ctx, http.MethodPost, "/v1/acl/bootstrap", body, &token)
	// The loser of a race after a reset, and a reset file with another number, each get a complaint about the index.
	if errors.Is(err, hashi.ErrBootstrapped) {
		err = fault.New(fault.Refused, "%w: %w", bootstrap.ErrDone, err)
	}
	return token.SecretID, err
}

// Reset implements [bootstrap.Server].
func (*Operator) Reset(done error) string {
	return bootstrap.ResetSteps(done, "server/acl-bootstrap-reset")
}
