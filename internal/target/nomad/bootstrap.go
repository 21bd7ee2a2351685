package nomad

import (
	"context"
	"fmt"
	"net/http"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/rest"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Ready implements [bootstrap.Server].
func (o *Operator) Ready(ctx context.Context) error {
	return o.patiently(ctx, func() error { return pinned.Check(ctx, o.api.client, probe) })
}

// Accessor implements [bootstrap.Server].
func (o *Operator) Accessor(ctx context.Context, token secret.Value) (string, error) {
	var self aclToken
	err := o.do(ctx, o.as(token), http.MethodGet, "/v1/acl/token/self", nil, &self)
	if denied(err) || rest.Status(err) == http.StatusNotFound || err == nil && self.Type != management {
		return "", nil
	}
	return self.AccessorID, err
}

// Bootstrap implements [bootstrap.Server].
func (o *Operator) Bootstrap(ctx context.Context, want secret.Value) (secret.Value, error) {
	var token aclToken
	err := o.as(secret.Value{}).do(ctx, http.MethodPost, "/v1/acl/bootstrap", object{"BootstrapSecret": want.Reveal()}, &token)
	// The loser of a race after a reset, and a reset file with another number, each get a complaint about the index.
	if rest.Says(err, "bootstrap already done", "reset index") {
		err = fault.New(fault.Refused, "%w: %w", bootstrap.ErrDone, err)
	}
	return token.SecretID, err
}

// Reset implements [bootstrap.Server].
func (*Operator) Reset(done error) string {
	return fmt.Sprintf("on the leader, run `echo %s >DATA_DIR/server/acl-bootstrap-reset`, then run this again; the old token stays valid until you delete it",
		bootstrap.ResetIndex(done))
}
