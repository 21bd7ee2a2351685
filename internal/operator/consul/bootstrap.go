package consul

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// management is the id of the built-in policy that allows everything. Its name can be changed.
const management = "00000000-0000-0000-0000-000000000001"

// replacesPrefix starts the description of a token that Issue made.
const replacesPrefix = "tokenjoin bootstrap token, in place of "

// Ready implements [bootstrap.Server].
func (o *Operator) Ready(ctx context.Context) error { return o.conn.Ready(ctx) }

// Accessor implements [bootstrap.Server].
func (o *Operator) Accessor(ctx context.Context, token secret.Value) (accessor string, err error) {
	var self hashi.ConsulToken
	err = o.conn.Retry(ctx, func() (err error) {
		self, err = o.conn.API.As(token).ConsulSelf(ctx)
		if errors.Is(err, hashi.ErrUnknownToken) || errors.Is(err, hashi.ErrNotBootstrapped) {
			return nil
		}
		return err
	})
	manages := func(link hashi.PolicyLink) bool { return link.ID == management }
	if err != nil || !slices.ContainsFunc(self.Policies, manages) {
		return "", err
	}
	return self.AccessorID, nil
}

// Bootstrap implements [bootstrap.Server].
func (o *Operator) Bootstrap(ctx context.Context, want secret.Value) (secret.Value, error) {
	var token struct{ SecretID secret.Value }
	body := object{"BootstrapSecret": want.Reveal()}
	err := o.conn.API.As(secret.Value{}).Do(ctx, http.MethodPut, "/v1/acl/bootstrap", body, &token)
	// The loser of a race, and a reset file with another number, each get a complaint about the index.
	if errors.Is(err, hashi.ErrBootstrapped) {
		err = fault.New(fault.Refused, "%w: %w", bootstrap.ErrDone, err)
	}
	return token.SecretID, err
}

// Reset implements [bootstrap.Server].
func (*Operator) Reset(done error) string {
	return bootstrap.ResetSteps(done, "acl-bootstrap-reset")
}

// Issue implements [bootstrap.Exchanger].
func (o *Operator) Issue(ctx context.Context, by secret.Value, accessor string, want secret.Value) error {
	err := create(ctx, o.conn.As(by), "/v1/acl/token", object{
		"SecretID": want.Reveal(), "Description": replacesPrefix + accessor, "Policies": []object{{"ID": management}},
	})
	return gone(err) // another machine has finished the exchange
}

// Replaced implements [bootstrap.Exchanger].
func (o *Operator) Replaced(ctx context.Context, token secret.Value) (string, error) {
	var self hashi.ConsulToken
	err := o.conn.As(token).Do(ctx, http.MethodGet, "/v1/acl/token/self?consistent", nil, &self)
	if accessor, ok := strings.CutPrefix(self.Description, replacesPrefix); ok && secret.New(accessor).IsUUID() {
		return accessor, nil
	}
	return "", err
}

// Revoke implements [bootstrap.Exchanger]. For a ticket, see [Operator.RevokeTicket].
func (o *Operator) Revoke(ctx context.Context, by secret.Value, accessor string) error {
	return deleteToken(ctx, o.conn.As(by), accessor)
}
