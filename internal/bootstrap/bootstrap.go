// Package bootstrap makes an ACL bootstrap, which a server answers only once, safe to run any number of times
// and from many machines at once. The secret is settled in a store first, and the server is then told it.
package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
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
	// Issue makes want a management token, by the right of another. It is safe to repeat.
	Issue(ctx context.Context, by, want secret.Value) error
	Revoke(ctx context.Context, by secret.Value, accessor string) error
}

// Held is what a store has.
type Held struct {
	Secret secret.Value
	// Spares are tokens that may be all that can manage the cluster, until Secret can.
	Spares []secret.Value
	// Sealed is set for a store that this machine can write and not read, which then shows only what is there.
	Sealed, HasSecret, HasSpares bool
}

// Equal reports whether the two hold the same secrets.
func (h Held) Equal(other Held) bool {
	return h.Secret.Equal(other.Secret) && slices.EqualFunc(h.Spares, other.Spares, secret.Value.Equal)
}

// Store is where the secret is kept.
type Store interface {
	fmt.Stringer
	Load(ctx context.Context) (Held, error)
	// Update applies change atomically and durably. It may call it more than once. A sealed store shows change
	// only what this process has written.
	Update(ctx context.Context, change func(*Held)) error
}

// Result holds no secret.
type Result struct {
	// Accessor is empty when the store is sealed, so that the secret could not be tried.
	Accessor string `json:"accessor,omitempty"`
	Store    string `json:"store"`
	// Changed is set when this run was the one that bootstrapped.
	Changed  bool `json:"changed"`
	Verified bool `json:"verified"`
}

const (
	// rivalTime is how long another machine that has just bootstrapped gets to make the stored secret work.
	rivalTime = 8 * time.Second
	// answerTime is how long an answer may take to arrive and be stored, whatever has become of the run's time.
	answerTime = 30 * time.Second
)

type run struct {
	Server
	store  Store
	log    *slog.Logger
	result Result
}

// Run leaves the cluster bootstrapped and its management token in store. supplied may be empty.
func Run(ctx context.Context, server Server, store Store, supplied secret.Value, log *slog.Logger) (Result, error) {
	r := &run{Server: server, store: store, log: log, result: Result{Store: store.String()}}
	held, err := store.Load(ctx)
	if err != nil {
		return r.result, err
	}
	if held.Sealed {
		err = r.sealed(ctx, supplied)
	} else if err = r.settle(ctx, supplied); err == nil {
		err = r.converge(ctx)
	}
	return r.result, err
}

func (r *run) settle(ctx context.Context, supplied secret.Value) error {
	var settled secret.Value
	err := r.store.Update(ctx, func(h *Held) {
		if h.Secret.Empty() {
			h.Secret = orNew(supplied)
		}
		settled = h.Secret
	})
	switch {
	case err != nil:
		return err
	case !settled.IsUUID():
		return NotUUID(r.store.String())
	case !supplied.Empty() && !supplied.Equal(settled):
		return fault.New(fault.Usage, "%s %w", r.store, ErrMismatch).Next("supply that one or none, or choose another place; nothing was changed")
	}
	return nil
}

// NotUUID is the error for a secret that no server would take.
func NotUUID(where string) error {
	return fault.New(fault.Usage, "the secret in %s is not a UUID in lower case", where).
		Next("make one with `cat /proc/sys/kernel/random/uuid`, or let tokenjoin make it")
}

func orNew(supplied secret.Value) secret.Value {
	if supplied.Empty() {
		return secret.NewUUID()
	}
	return supplied
}

// converge asks before each bootstrap whether one is needed, until the stored secret works.
func (r *run) converge(ctx context.Context) error {
	return r.persist(ctx, func() error {
		held, err := r.store.Load(ctx)
		if err != nil {
			return err
		}
		if ok, err := r.reconcile(ctx, held); ok || err != nil {
			return err
		}
		token, err := r.bootstrap(ctx, held.Secret)
		if err != nil {
			return err
		}
		if !token.Equal(held.Secret) {
			held.Spares = append(held.Spares, token)
		}
		return r.confirm(ctx, held)
	})
}

func (r *run) confirm(ctx context.Context, held Held) error {
	ok, err := r.reconcile(ctx, held)
	if err == nil && !ok {
		return fault.New(fault.Unreachable, "the new token does not work yet").Next("run again")
	}
	return err
}

// persist repeats try through what is temporary, and for a while after the server says that it is too late.
func (r *run) persist(ctx context.Context, try func() error) error {
	var giveUp time.Time
	var done error
	err := retry.Do(ctx, r.log, func() error {
		if err := r.Ready(ctx); err != nil {
			return err
		}
		err := try()
		if !errors.Is(err, ErrDone) {
			return err
		}
		if done = err; giveUp.IsZero() {
			giveUp = time.Now().Add(rivalTime)
		}
		if time.Now().Before(giveUp) {
			return fault.New(fault.Unreachable, "%w, perhaps by another machine just now", ErrDone)
		}
		return err
	})
	if errors.Is(err, ErrDone) {
		return fault.New(fault.Refused, "%w than the one in %s", ErrOtherSecret, r.store).Next("use that secret, or reset: %s", r.Reset(done))
	}
	return err
}

// bootstrap stores a token that the server chose before it does anything else. Until then, that token is only
// in this process.
func (r *run) bootstrap(ctx context.Context, want secret.Value) (secret.Value, error) {
	if ctx.Err() != nil {
		return secret.Value{}, fault.New(fault.Unreachable, "stopped before the bootstrap").Next("run again")
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTime)
	defer cancel()
	token, err := r.Bootstrap(ctx, want)
	if err != nil {
		return token, err
	}
	if r.result.Changed = true; token.Equal(want) {
		return token, nil
	}
	if err := r.store.Update(ctx, func(h *Held) { h.Spares = append(h.Spares, token) }); err != nil {
		r.log.Warn("cannot store the server's answer: " + err.Error()) // the exchange may still save the day
	}
	return token, nil
}

// reconcile makes the stored secret the one management token, if it or a spare is one. It reports whether so.
func (r *run) reconcile(ctx context.Context, held Held) (ok bool, err error) {
	accessor, err := r.Accessor(ctx, held.Secret)
	for _, spare := range held.Spares {
		if err == nil && !spare.Equal(held.Secret) {
			accessor, err = r.retire(ctx, spare, &held.Secret, accessor)
		}
	}
	if err != nil || accessor == "" {
		return false, err
	}
	r.result.Accessor, r.result.Verified = accessor, true
	return true, r.store.Update(ctx, func(h *Held) {
		h.Secret = held.Secret
		h.Spares = slices.DeleteFunc(h.Spares, func(v secret.Value) bool { return slices.ContainsFunc(held.Spares, v.Equal) })
	})
}

// retire passes a spare's rights to the secret, and returns the secret's accessor. Where the server does not
// allow that, the spare becomes the secret.
func (r *run) retire(ctx context.Context, spare secret.Value, kept *secret.Value, accessor string) (string, error) {
	its, err := r.Accessor(ctx, spare)
	if err != nil || its == "" {
		return accessor, err
	}
	exchanger, ok := r.Server.(Exchanger)
	if !ok {
		if accessor != "" {
			return accessor, nil
		}
		r.log.Warn("the server chose the secret itself, and that takes the place of the one in " + r.store.String())
		*kept = spare
		return its, nil
	}
	if accessor == "" {
		if err := exchanger.Issue(ctx, spare, *kept); err != nil {
			return "", err
		}
		if accessor, err = r.Accessor(ctx, *kept); err != nil || accessor == "" {
			return "", err
		}
	}
	return accessor, exchanger.Revoke(ctx, *kept, its)
}

// ResetIndex finds the number that both servers give, in the same words, when they refuse a second bootstrap.
func ResetIndex(done error) string {
	_, rest, _ := strings.Cut(done.Error(), "reset index: ")
	index, _, _ := strings.Cut(rest, ")")
	return cmp.Or(index, "INDEX")
}
