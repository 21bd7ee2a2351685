package bootstrap

import (
	"context"
	"errors"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// sealed bootstraps into a store that cannot be read back. No later run could try a stored secret, so each run
// brings its own, as a spare, and the secret proper is only ever written once it is known to work.
func (r *run) sealed(ctx context.Context, supplied secret.Value) error {
	want := orNew(supplied)
	if err := r.store.Update(ctx, func(h *Held) { h.Spares = append(h.Spares, want) }); err != nil {
		return err
	}
	held := Held{Secret: want, Spares: []secret.Value{want}}
	err := r.persist(ctx, func() error {
		if ok, err := r.reconcile(ctx, held); ok || err != nil {
			return err
		}
		token, err := r.bootstrap(ctx, want)
		if errors.Is(err, ErrDone) && supplied.Empty() {
			if now, _ := r.store.Load(ctx); now.HasSecret {
				return nil
			}
		}
		if err != nil {
			return err
		}
		held.Spares = append(held.Spares, token)
		return r.confirm(ctx, held)
	})
	if r.result.Verified || err != nil && !errors.Is(err, ErrOtherSecret) {
		return err
	}
	// The server has said that this run's secret is not the one.
	if err := r.store.Update(ctx, func(h *Held) { h.Spares = slices.DeleteFunc(h.Spares, want.Equal) }); err != nil {
		return err
	}
	if now, _ := r.store.Load(ctx); err != nil && now.HasSpares {
		return fault.New(fault.Pending, "%w, and the token may be in a file that an interrupted run left beside %s", ErrDone, r.store).
			Next("run again with --age-identity, which finds it and puts it in place")
	}
	return err
}
