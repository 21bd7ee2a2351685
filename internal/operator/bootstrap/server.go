package bootstrap

import (
	"cmp"
	"context"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Server is a cluster with an ACL system. Each method but Bootstrap waits out what is temporary.
type Server interface {
	// Ready waits for a leader.
	Ready(ctx context.Context) error
	// Accessor returns the accessor of a management token, or "" if token is not one.
	Accessor(ctx context.Context, token secret.Value) (string, error)
	// Bootstrap makes one request. It returns the new token, which on an old server is not the one asked for.
	Bootstrap(ctx context.Context, want secret.Value) (secret.Value, error)
	// Reset tells an operator how to undo a bootstrap, given the error that wraps ErrDone.
	Reset(done error) string
}

// Exchanger is a server that can give a token a secret of the caller's choice.
type Exchanger interface {
	// Issue makes want a management token, by the right of the one that it replaces. It is safe to repeat.
	Issue(ctx context.Context, by secret.Value, accessor string, want secret.Value) error
	// Replaced returns the accessor that Issue was given for token, or "" if Issue did not make it.
	Replaced(ctx context.Context, token secret.Value) (string, error)
	// Revoke deletes a token, unless it is gone.
	Revoke(ctx context.Context, by secret.Value, accessor string) error
}

// ResetSteps is [Server.Reset] for a server that reads the index from that file of its data folder. Consul and Nomad
// give the index in the same words when they refuse a second bootstrap.
func ResetSteps(done error, file string) string {
	_, rest, _ := strings.Cut(done.Error(), "reset index: ")
	index, _, _ := strings.Cut(rest, ")")
	return "on the leader, run `echo " + cmp.Or(index, "INDEX") + " >DATA_DIR/" + file + "`, then run this again; " +
		"the old token stays valid until you delete it"
}
