package bootstrap_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// flavor is what a server's version allows.
type flavor struct{ takesSecret, exchanges bool }

func eachFlavor(t *testing.T, test func(*testing.T, flavor)) {
	for name, f := range map[string]flavor{
		"new consul": {true, true}, "old consul": {false, true},
		"new nomad": {true, false}, "old nomad": {false, false},
	} {
		t.Run(name, func(t *testing.T) { test(t, f) })
	}
}

type cluster struct {
	flavor
	mu       sync.Mutex
	done     bool
	tokens   map[string]string // accessors, by secret
	replaced map[string]string
}

func newCluster(f flavor) *cluster {
	return &cluster{flavor: f, tokens: map[string]string{}, replaced: map[string]string{}}
}

func (c *cluster) add(token secret.Value) { c.tokens[token.Reveal()] = token.Digest() }

// wantOnly checks that the store's secret is the cluster's one token.
func (c *cluster) wantOnly(t *testing.T, store bootstrap.Store, result bootstrap.Result) {
	t.Helper()
	held, err := store.Load(t.Context())
	if err != nil || len(held.Spares) > 0 || len(c.tokens) != 1 ||
		!result.Verified || c.tokens[held.Secret.Reveal()] != result.Accessor {
		t.Fatalf("got %+v, %d tokens, %d spares, and the store's error %v",
			result, len(c.tokens), len(held.Spares), err)
	}
}

// process is one run. Its hook is called before and after all that it asks of the cluster or the store, and can
// delay the run, fail the call, or panic with errKilled.
type process struct {
	cluster *cluster
	bootstrap.Store
	hook func(point string) error
}

var errKilled = errors.New("killed")

func (p process) run(ctx context.Context, supplied secret.Value) (result bootstrap.Result, err error) {
	defer func() {
		if cause := recover(); cause == any(errKilled) {
			err = errKilled
		} else if cause != nil {
			panic(cause)
		}
	}()
	if p.hook == nil {
		p.hook = func(string) error { return nil }
	}
	var server bootstrap.Server = p
	if p.cluster.exchanges {
		server = exchanger{p}
	}
	return bootstrap.Run(ctx, server, p, supplied, slog.New(slog.DiscardHandler))
}

func (p process) do(ctx context.Context, name string, call func() error) error {
	if err := errors.Join(p.hook("before "+name), ctx.Err()); err != nil {
		return err
	}
	p.cluster.mu.Lock()
	err := call()
	p.cluster.mu.Unlock()
	if lost := p.hook("after " + name); lost != nil {
		return lost
	}
	return err
}

func (p process) Update(ctx context.Context, change func(*bootstrap.Held)) error {
	return p.do(ctx, "update", func() error { return p.Store.Update(ctx, change) })
}

func (process) Ready(context.Context) error { return nil }

func (process) Reset(done error) string { return bootstrap.ResetSteps(done, "reset") }

func (p process) Accessor(ctx context.Context, token secret.Value) (accessor string, err error) {
	err = p.do(ctx, "accessor", func() error { accessor = p.cluster.tokens[token.Reveal()]; return nil })
	return accessor, err
}

func (p process) Bootstrap(ctx context.Context, want secret.Value) (secret.Value, error) {
	if !p.cluster.takesSecret {
		want = secret.NewUUID()
	}
	if err := p.do(ctx, "bootstrap", func() error {
		if p.cluster.done {
			return fmt.Errorf("%w (reset index: 7)", bootstrap.ErrDone)
		}
		p.cluster.done = true
		p.cluster.add(want)
		return nil
	}); err != nil {
		return secret.Value{}, err
	}
	return want, nil
}

type exchanger struct{ process }

func (e exchanger) Issue(ctx context.Context, by secret.Value, accessor string, want secret.Value) error {
	return e.do(ctx, "issue", func() error {
		if e.cluster.tokens[by.Reveal()] != "" {
			e.cluster.add(want)
			e.cluster.replaced[want.Reveal()] = accessor
		}
		return nil
	})
}

func (e exchanger) Replaced(ctx context.Context, token secret.Value) (accessor string, err error) {
	err = e.do(ctx, "replaced", func() error { accessor = e.cluster.replaced[token.Reveal()]; return nil })
	return accessor, err
}

func (e exchanger) Revoke(ctx context.Context, by secret.Value, accessor string) error {
	return e.do(ctx, "revoke", func() error {
		for token, its := range e.cluster.tokens {
			if its == accessor && e.cluster.tokens[by.Reveal()] != "" {
				delete(e.cluster.tokens, token)
			}
		}
		return nil
	})
}

// shared is a store like Vault: atomic, and with no lock.
type shared struct{ held bootstrap.Held }

func (*shared) String() string                                 { return "shared" }
func (*shared) Lock(context.Context) (func(), error)           { return func() {}, nil }
func (s *shared) Load(context.Context) (bootstrap.Held, error) { return s.held, nil }

func (s *shared) Update(_ context.Context, change func(*bootstrap.Held)) error {
	s.held, _ = s.held.With(change)
	return nil
}
