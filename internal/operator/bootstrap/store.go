package bootstrap

import (
	"context"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Store is where the secret is kept.
type Store interface {
	fmt.Stringer
	// Lock is held around Load and Update. A store whose Update is atomic by itself need not exclude anyone.
	Lock(ctx context.Context) (unlock func(), err error)
	Load(ctx context.Context) (Held, error)
	// Update applies change durably, and may call it more than once. A secret that it replaces stays recoverable.
	Update(ctx context.Context, change func(*Held)) error
}

// Held is what a store has.
type Held struct {
	Secret secret.Value
	// Spares are tokens that may be all that can manage the cluster, until Secret can.
	Spares []secret.Value
	// Sealed is set by a store that this machine can write and not read. Secret and Spares then show only what
	// this process has written.
	Sealed *Unread
}

// Unread is what other runs have left in a sealed store.
type Unread struct{ Secret, Spares bool }

// With returns a copy to which change has been applied, and whether that made a difference.
func (h Held) With(change func(*Held)) (after Held, differs bool) {
	after = h
	after.Spares = slices.Clone(h.Spares)
	change(&after)
	return after, !h.Secret.Equal(after.Secret) || !slices.EqualFunc(h.Spares, after.Spares, secret.Value.Equal)
}

func (h *Held) add(spare secret.Value) {
	if !spare.Empty() && !slices.ContainsFunc(h.Spares, spare.Equal) {
		h.Spares = append(h.Spares, spare)
	}
}

func (h *Held) drop(spares ...secret.Value) {
	h.Spares = slices.DeleteFunc(h.Spares, func(v secret.Value) bool { return slices.ContainsFunc(spares, v.Equal) })
}
