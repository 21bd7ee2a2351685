package bootstrap

import (
	"cmp"
	"context"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Nowhere is the store of a secret that its supplier keeps.
type Nowhere struct {
	// From names the supplier, if that is not stdin.
	From string
	held Held
}

func (n *Nowhere) String() string { return cmp.Or(n.From, "stdin") }

// Lock implements [Store].
func (*Nowhere) Lock(context.Context) (func(), error) { return func() {}, nil }

// Load implements [Store].
func (n *Nowhere) Load(context.Context) (Held, error) { return n.held, nil }

// Update implements [Store].
func (n *Nowhere) Update(_ context.Context, change func(*Held)) error {
	after, _ := n.held.With(change)
	if !n.held.Secret.Empty() && !after.Secret.Equal(n.held.Secret) {
		return fault.New(fault.Refused, "the server is too old to take a supplied secret, "+
			"and the one that it chose had nowhere to be kept").
			Next("run again with a file or a Vault path, and follow the reset procedure that it prints")
	}
	n.held = after
	return nil
}
