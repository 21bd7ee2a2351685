package bootstrap

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// token is a secret, with its accessor if it can manage the cluster.
type token struct {
	secret   secret.Value
	accessor string
}

func (t token) works() bool { return t.accessor != "" }

func (r *run) try(ctx context.Context, value secret.Value) (token, error) {
	accessor, err := r.server.Accessor(ctx, value)
	return token{value, accessor}, err
}

// reconcile leaves a working secret and no spare in the store, if any token there works. It reports whether so.
func (r *run) reconcile(ctx context.Context, held Held) (bool, error) {
	held, _ = held.With(func(h *Held) { h.add(r.answer); h.drop(h.Secret) })
	kept, err := r.try(ctx, held.Secret)
	if err != nil {
		return false, err
	}
	for _, spare := range held.Spares {
		if kept, err = r.retire(ctx, spare, kept); err != nil {
			return false, err
		}
	}
	if !kept.works() {
		return false, nil
	}
	if len(held.Spares) == 0 {
		if err := r.finishExchange(ctx, kept); err != nil {
			return false, err
		}
	}
	return true, r.keep(ctx, held, kept)
}

// finishExchange is for a run that was killed with an answer that it could not store, and had yet to revoke.
func (r *run) finishExchange(ctx context.Context, kept token) error {
	exchanger, ok := r.server.(Exchanger)
	if !ok {
		return nil
	}
	accessor, err := exchanger.Replaced(ctx, kept.secret)
	if err != nil || accessor == "" || accessor == kept.accessor {
		return err
	}
	return exchanger.Revoke(ctx, kept.secret, accessor)
}

// retire passes a spare's rights to kept, and returns the token to keep: the spare, where the server cannot do that.
func (r *run) retire(ctx context.Context, value secret.Value, kept token) (token, error) {
	spare, err := r.try(ctx, value)
	if err != nil || !spare.works() {
		return kept, err
	}
	exchanger, ok := r.server.(Exchanger)
	switch {
	case !ok && kept.works():
		return kept, nil
	case !ok:
		return spare, nil
	case !kept.works():
		if err := exchanger.Issue(ctx, spare.secret, spare.accessor, kept.secret); err != nil {
			return kept, err
		}
		if kept, err = r.try(ctx, kept.secret); err != nil {
			return kept, err
		} else if !kept.works() {
			return kept, fault.New(fault.Unreachable, "the stored secret does not work yet").Next("run again")
		}
	}
	r.unsaved = false
	return kept, exchanger.Revoke(ctx, kept.secret, spare.accessor)
}

// keep makes a working token the store's secret, and clears away the spares that were dealt with.
func (r *run) keep(ctx context.Context, held Held, kept token) error {
	// A sealed secret may well be this same one, unless this run is what made it work.
	leave := held.Sealed != nil && held.Sealed.Secret && !r.result.Changed && !r.unclear
	var stored secret.Value
	err := r.store.Update(ctx, func(h *Held) {
		if !leave && (h.Secret.Empty() || h.Secret.Equal(held.Secret)) {
			h.Secret = kept.secret
		}
		if stored = h.Secret; stored.Equal(kept.secret) {
			h.drop(append(held.Spares, held.Secret)...)
		} else if !leave {
			h.add(kept.secret)
		}
	})
	if err != nil {
		return err
	}
	r.unsaved = false
	switch {
	case leave:
	case !stored.Equal(kept.secret):
		return fault.New(fault.Unreachable, "%s was changed during the bootstrap", r.store).Next("run again")
	case !kept.secret.Equal(held.Secret), held.Sealed != nil && held.Sealed.Secret:
		r.log.Warn("the cluster's new token takes the place of the secret in " + r.store.String() +
			"; the one before it is kept as an older version")
	}
	r.result.Accessor, r.result.Verified = kept.accessor, !leave
	r.mentionSpares(ctx, held)
	return nil
}
