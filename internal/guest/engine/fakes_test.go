package engine_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

var (
	errBroken  = errors.New("broken on purpose")
	errDown    = fault.New(fault.Unreachable, "the server is down")
	errRefused = fault.New(fault.Refused, "the server does not know the token")
)

// world is a machine, a source of tokens and a server. The journal and the credentials are real files.
type world struct {
	*testing.T
	*engine.Engine
	dir    string
	kernel *kernel

	// places maps JOIN or JOIN/ANYTHING to a token. A search does not see a key that starts with a dot.
	places     map[string]string
	unreadable map[string]bool
	yaml       string
	instance   string
	signals    chan struct{}

	// live is the tokens that the server would take, and members the claims that it has accepted.
	live    map[string]bool
	members []string
	// useless are the tokens whose grant fails to complete, and revoked the claims that have been given up.
	useless map[string]error
	revoked []string
	// With tokenless, the first target logs in with no token. Its grants last until expires, and are due at due.
	tokenless    bool
	expires, due time.Time

	// steps is every call so far. A function in on runs at the start of its step, and may fail it.
	steps []string
	mu    sync.Mutex
	on    map[string]func() error
}

func newWorld(t *testing.T) *world {
	w := &world{
		T: t, dir: t.TempDir(), kernel: &kernel{unsynced: map[uint64]bool{}}, instance: "original",
		places: map[string]string{}, unreadable: map[string]bool{}, live: map[string]bool{},
		on:      map[string]func() error{},
		useless: map[string]error{},
	}
	fs := disk.New(w.kernel)
	places := fakeSource{w}
	w.Engine = &engine.Engine{Activator: activator{w}, Guest: &discover.Guest{
		FS: fs, Journal: journal.Store{FS: fs, Dir: filepath.Join(w.dir, "state")}, Log: slog.New(slog.DiscardHandler),
		Targets: target.Set{fakeTarget{w, "fake", "tok-"}, fakeTarget{w, "other", "other-"}},
		Sources: source.Set{{
			Kind: "place", CheckKey: func(string) error { return nil },
			Search: places.Search, Read: places.Read, Erase: places.Erase, Watch: places.Watch,
		}},
	}}
	return w
}

func (w *world) step(name string) error {
	w.mu.Lock()
	w.steps = append(w.steps, name)
	w.mu.Unlock()
	if hook := w.on[name]; hook != nil {
		return hook()
	}
	return nil
}

func (w *world) fail(step string, err error) { w.on[step] = func() error { return err } }

func (w *world) count(step string) int {
	return len(slices.DeleteFunc(slices.Clone(w.steps), func(s string) bool { return s != step }))
}

func (w *world) mint(place, token string) { w.places[place], w.live[token] = token, true }

func (w *world) keyPath(name string) string { return filepath.Join(w.dir, "out", name, "key") }

func (w *world) key() string {
	data, _ := os.ReadFile(w.keyPath("default"))
	return string(data)
}

// kernel tracks what has changed since it was last synced, and can fail every change from some point on.
type kernel struct {
	disk.Linux
	mu       sync.Mutex
	unsynced map[uint64]bool
	// dieAt counts changes from 1. Zero is never.
	calls, dieAt int
	opens        atomic.Int64
}

func (k *kernel) Openat(dir int, name string, flags int, mode uint32) (int, error) {
	k.opens.Add(1)
	return k.Linux.Openat(dir, name, flags, mode)
}

func (k *kernel) change(fd int, unsynced bool, call func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls++; k.dead() {
		return errBroken
	}
	info, err := k.Stat(fd, "")
	k.unsynced[info.Inode] = unsynced
	return errors.Join(err, call())
}

func (k *kernel) dead() bool { return k.dieAt > 0 && k.calls >= k.dieAt }

func (k *kernel) durable() bool {
	return !slices.Contains(slices.Collect(maps.Values(k.unsynced)), true)
}

func (k *kernel) Fsync(fd int) error { return k.change(fd, false, func() error { return nil }) }

func (k *kernel) Write(fd int, p []byte) (n int, err error) {
	err = k.change(fd, true, func() error { n, err = k.Linux.Write(fd, p); return err })
	return n, err
}

func (k *kernel) Renameat(dir int, from, to string) error {
	return k.change(dir, true, func() error { return k.Linux.Renameat(dir, from, to) })
}

func (k *kernel) Mkdirat(dir int, name string, mode uint32) error {
	return k.change(dir, true, func() error { return k.Linux.Mkdirat(dir, name, mode) })
}

type fakeSource struct{ w *world }

func (s fakeSource) Watch(context.Context) <-chan struct{} { return s.w.signals }

func (s fakeSource) Search(ctx context.Context) (source.Findings, error) {
	found := source.Findings{Searched: "places", Instance: s.w.instance,
		Configs: []config.Document{{Origin: "yaml", Data: []byte(s.w.yaml)}}}
	for _, key := range slices.Sorted(maps.Keys(s.w.places)) {
		if name, _, _ := strings.Cut(key, "/"); !strings.HasPrefix(key, ".") {
			text, err := s.Read(ctx, key)
			found.Offers = append(found.Offers, source.Offer{Join: name, Key: key, Text: text, Err: err})
		}
	}
	return found, nil
}

func (s fakeSource) Read(_ context.Context, key string) (secret.Value, error) {
	if s.w.unreadable[key] {
		return secret.Value{}, errBroken
	}
	return secret.New(s.w.places[key]), nil
}

func (s fakeSource) Erase(_ context.Context, e source.Erasure) error {
	err := s.w.step("erase")
	if err == nil && e.Spent(s.w.places[e.Key]) {
		delete(s.w.places, e.Key)
	}
	return err
}

type activator struct{ w *world }

func (a activator) Check(config.Join) error { return a.w.step("check") }

func (a activator) Activate(context.Context, config.Join, map[string]string) error {
	return a.w.step("activate")
}
