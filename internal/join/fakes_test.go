package join_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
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
	*join.Engine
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

	// steps is every call so far. A function in on runs at the start of its step, and may fail it.
	steps []string
	on    map[string]func() error
}

func newWorld(t *testing.T) *world {
	w := &world{
		T: t, dir: t.TempDir(), kernel: &kernel{unsynced: map[uint64]bool{}}, instance: "original",
		places: map[string]string{}, unreadable: map[string]bool{}, live: map[string]bool{}, on: map[string]func() error{},
	}
	fs := disk.New(w.kernel)
	w.Engine = &join.Engine{
		FS: fs, Journal: journal.Store{FS: fs, Dir: filepath.Join(w.dir, "state")},
		Sources: []join.Source{source{w}}, Targets: []join.Target{target{w}}, Activator: activator{w},
		Log: slog.New(slog.DiscardHandler),
	}
	return w
}

func (w *world) step(name string) error {
	w.steps = append(w.steps, name)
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

type source struct{ w *world }

func (source) Kind() string          { return "place" }
func (source) CheckKey(string) error { return nil }

func (s source) Watch(context.Context) <-chan struct{} { return s.w.signals }

func (s source) Search(ctx context.Context) (join.Findings, error) {
	found := join.Findings{Searched: "places", Instance: s.w.instance, Configs: []config.Document{{Origin: "yaml", Data: []byte(s.w.yaml)}}}
	for _, key := range slices.Sorted(maps.Keys(s.w.places)) {
		if name, _, _ := strings.Cut(key, "/"); !strings.HasPrefix(key, ".") {
			text, err := s.Read(ctx, key)
			found.Offers = append(found.Offers, join.Offer{Join: name, Key: key, Text: text, Err: err})
		}
	}
	return found, nil
}

func (s source) Read(_ context.Context, key string) (secret.Value, error) {
	if s.w.unreadable[key] {
		return secret.Value{}, errBroken
	}
	return secret.New(s.w.places[key]), nil
}

func (s source) Erase(_ context.Context, e join.Erasure) error {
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

type target struct{ w *world }

type options struct{}

func (*options) Validate() error { return nil }

func (target) Kind() string               { return "fake" }
func (target) NewOptions() config.Options { return new(options) }
func (target) Tokenless(config.Join) bool { return false }

func (target) Parse(text secret.Value) (*join.Token, error) {
	if !strings.HasPrefix(text.Reveal(), "tok-") {
		return nil, join.ErrOtherKind
	}
	return &join.Token{Kind: "fake", Text: text}, nil
}

func (t target) Open(job join.Job) (join.Session, error) { return &session{w: t.w, job: job}, nil }

type session struct {
	w     *world
	job   join.Job
	claim json.RawMessage
}

func (s *session) Prepare(context.Context) (join.Plan, error) {
	if s.claim = s.job.Claim; s.claim == nil {
		s.claim = json.RawMessage(`"` + rand.Text() + `"`)
	}
	files, _ := s.Files(&journal.Grant{Data: s.claim})
	s.job.Reserve(files...)
	return join.Plan{Claim: s.claim}, s.w.step("prepare")
}

func (s *session) Ask(context.Context) (*journal.Grant, error) {
	if err := s.w.step("ask"); err != nil || !slices.Contains(s.w.members, string(s.claim)) {
		return nil, err
	}
	return &journal.Grant{Data: s.claim}, nil
}

// Redeem has two steps: "redeem" before the server sees the token, and "reply" after it has taken it.
func (s *session) Redeem(context.Context) (*journal.Grant, error) {
	if asked := s.w.steps[len(s.w.steps)-1] == "ask"; !asked {
		s.w.Errorf("Redeem without Ask: %v", s.w.steps)
	}
	record, err := s.w.Journal.Load(s.job.Spec.Name)
	if err != nil || record.Next == nil || string(record.Next.Claim) != string(s.claim) {
		s.w.Errorf("Redeem before the claim is in the journal: %+v, %v", record, err)
	}
	if err := s.w.step("redeem"); err != nil {
		return nil, err
	}
	token := s.job.Token.Text.Reveal()
	if !s.w.live[token] {
		return nil, errRefused
	}
	delete(s.w.live, token)
	s.w.members = append(s.w.members, string(s.claim))
	if err := s.w.step("reply"); err != nil {
		return nil, err
	}
	return &journal.Grant{Data: s.claim}, nil
}

func (s *session) Files(answer *journal.Grant) ([]disk.File, error) {
	path := s.w.keyPath(s.job.Spec.Name)
	return []disk.File{{Path: path, Data: answer.Data, Mode: 0o600}, {Path: path + ".conf", Data: []byte("settings"), Mode: 0o644}}, nil
}

func (s *session) Settle(context.Context, *journal.Grant) error { return s.w.step("settle") }
func (s *session) Verify(context.Context, *journal.Grant) error { return s.w.step("verify") }
func (*session) Close()                                         {}
