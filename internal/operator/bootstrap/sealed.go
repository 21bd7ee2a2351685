package bootstrap

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// No later run could try a secret in a sealed store. So each run offers its own, saved as a spare, and that
// becomes the store's secret only once it works.

const withIdentity = "run again with %s, which finds the token that works and puts it in place"

// withdraw takes back the run's own secret, which the server has turned down with done.
func (r *run) withdraw(ctx context.Context, held Held, done error) error {
	if r.unclear {
		return done // an earlier request may have made it the token
	}
	if err := r.store.Update(ctx, func(h *Held) { h.drop(r.own) }); err != nil {
		return err
	}
	switch {
	case held.Sealed.Secret && r.supplied.Empty():
		r.mentionSpares(ctx, held)
		return nil
	case r.unreadSpares(ctx, held):
		return fault.New(fault.Pending, "the cluster is bootstrapped, "+
			"and its token may be in a file that an interrupted run left beside %s", r.store).
			Next(withIdentity, setting.AgeIdentity)
	}
	return done
}

// unreadSpares reports whether a sealed store has tokens that this run cannot try.
func (r *run) unreadSpares(ctx context.Context, held Held) bool {
	if held.Sealed == nil {
		return false
	}
	now, err := r.store.Load(ctx)
	return err == nil && now.Sealed.Spares
}

func (r *run) mentionSpares(ctx context.Context, held Held) {
	if r.unreadSpares(ctx, held) {
		fault.Warn(r.log, "an interrupted run left a token beside %s: "+withIdentity, r.store, setting.AgeIdentity)
	}
}
