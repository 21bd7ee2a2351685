// Package bootstrap makes an ACL bootstrap, which a server answers only once, safe to run any number of times
// and from many machines at once. The secret is settled in a store first, and the server is then told it.
package bootstrap

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	// ErrDone is a server's answer to a second bootstrap.
	ErrDone        = errors.New("the ACL system is already bootstrapped")
	ErrOtherSecret = errors.New("the cluster was bootstrapped with another secret")
	ErrMismatch    = errors.New("holds another secret than the one supplied")
)

// Result holds no secret.
type Result struct {
	// Accessor is empty when this run had no secret to try.
	Accessor string `json:"accessor,omitempty"`
	Store    string `json:"store"`
	// Changed is set when this run was the one that bootstrapped.
	Changed bool `json:"changed"`
	// Verified is set when the secret in the store is known to work.
	Verified bool `json:"verified"`
}

const (
	// rivalTime is how long another machine that has just bootstrapped gets to make the stored secret work.
	rivalTime = 5 * time.Second
	// answerTime is for each step between asking and having the answer safe, whatever has become of the run's time.
	answerTime = 30 * time.Second
)

type run struct {
	server   Server
	store    Store
	log      *slog.Logger
	supplied secret.Value
	// own is the secret that this run brings, for a store that shows none.
	own secret.Value
	// answer is the token that an old server chose.
	answer secret.Value
	// unsaved is set while this process has the only means to manage the cluster.
	unsaved bool
	// unclear is set once a request has gone unanswered, and so may have bootstrapped.
	unclear bool
	result  Result
}

// Run leaves the cluster bootstrapped and its management token in store. supplied may be empty.
func Run(ctx context.Context, server Server, store Store, supplied secret.Value, log *slog.Logger) (Result, error) {
	r := &run{server: server, store: store, log: log, supplied: supplied, own: supplied}
	r.result.Store = store.String()
	if supplied.Empty() {
		r.own = secret.NewUUID()
	}
	err := r.settled(ctx, func(context.Context, Held) error { return nil })
	if err == nil {
		err = r.converge(ctx)
	}
	if err != nil && r.unsaved {
		err = fault.New(fault.Of(err).Class, "the token that the server chose is lost: %w", err).
			Next("correct that, run again, and follow the reset procedure that it prints")
	}
	return r.result, err
}

// settled calls use, under the store's lock, once there is a secret in the store. A sealed store gets none
// yet, since no later run could read it to finish the job.
func (r *run) settled(ctx context.Context, use func(context.Context, Held) error) error {
	unlock, err := r.store.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var held Held
	err = r.store.Update(ctx, func(h *Held) {
		switch {
		case h.Sealed != nil, !h.Secret.Empty():
		case len(h.Spares) > 0 && r.supplied.Empty():
			h.Secret = h.Spares[0] // an interrupted run's, with that run's recipients
		default:
			h.Secret = r.own
		}
		held = *h
	})
	switch {
	case err != nil:
		return err
	case held.Sealed != nil:
		held.Secret = r.own
	case !held.Secret.IsUUID():
		return NotUUID(r.store.String())
	case !r.supplied.Empty() && !r.supplied.Equal(held.Secret) && !held.Secret.Equal(r.answer):
		return fault.New(fault.Usage, "%s %w", r.store, ErrMismatch).
			Next("supply that one or none, or choose another place; nothing was changed")
	}
	return use(ctx, held)
}

// NotUUID is the error for a secret that no server would take. where is a place or a setting.
func NotUUID[T ~string](where T) error {
	return fault.New(fault.Usage, "the secret in %s is not a UUID in lower case", where).
		Next("make one with `cat /proc/sys/kernel/random/uuid`, or let tokenjoin make it")
}

// converge tries through what is temporary, and for a while after the server says that it is too late.
func (r *run) converge(ctx context.Context) error {
	var giveUp time.Time
	for {
		err := retry.Do(ctx, r.log, func() error {
			if err := r.server.Ready(ctx); err != nil {
				return err
			}
			err := r.settled(ctx, r.attempt)
			if r.unsaved && fault.Is(err, fault.Local) {
				return fault.Of(err).Retry() // to exit would lose the token
			}
			return err
		})
		if !errors.Is(err, ErrDone) {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(rivalTime)
			r.log.Info("waiting: the cluster is already bootstrapped, perhaps by another machine just now")
		}
		if time.Now().After(giveUp) || !retry.Sleep(ctx, rivalTime/10) {
			return fault.New(fault.Refused, "%w than the one in %s, or its answer was lost", ErrOtherSecret, r.store).
				Next("use that secret, or reset: %s", r.server.Reset(err))
		}
	}
}

// attempt bootstraps, unless the store holds a token that works.
func (r *run) attempt(ctx context.Context, held Held) error {
	if ok, err := r.reconcile(ctx, held); ok || err != nil {
		return err
	}
	if ctx.Err() != nil {
		return fault.New(fault.Unreachable, "stopped before the bootstrap").Next("run again")
	}
	if held.Sealed != nil {
		if err := r.store.Update(ctx, func(h *Held) { h.add(r.own) }); err != nil {
			return err
		}
	}
	if err := r.ask(ctx, held.Secret); errors.Is(err, ErrDone) && held.Sealed != nil {
		return r.withdraw(ctx, held, err)
	} else if err != nil {
		return err
	}
	r.save(ctx)
	ctx, cancel := toTheEnd(ctx)
	defer cancel()
	if ok, err := r.reconcile(ctx, held); ok || err != nil {
		return err
	}
	return fault.New(fault.Unreachable, "the new token does not work yet").Next("run again")
}

// toTheEnd outlasts a signal or a timeout, either of which would otherwise lose the answer.
func toTheEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), answerTime)
}

func (r *run) ask(ctx context.Context, want secret.Value) error {
	ctx, cancel := toTheEnd(ctx)
	defer cancel()
	token, err := r.server.Bootstrap(ctx, want)
	if err != nil {
		r.unclear = r.unclear || fault.IsTemporary(err)
		return err
	}
	if r.result.Changed = true; !token.Equal(want) {
		r.answer, r.unsaved = token, true
	}
	return nil
}

// save stores an old server's answer. If it cannot, an exchange may yet make the settled secret work.
func (r *run) save(ctx context.Context) {
	if !r.unsaved {
		return
	}
	ctx, cancel := toTheEnd(ctx)
	defer cancel()
	if err := r.store.Update(ctx, func(h *Held) { h.add(r.answer) }); err != nil {
		r.log.Warn("cannot store the server's answer: " + err.Error())
		return
	}
	r.unsaved = false
}
