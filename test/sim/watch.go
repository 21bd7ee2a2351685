package sim

import (
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// yield returns once the goroutines that the product has just started are done, since virtual time passes only
// when all are waiting. It keeps them from racing with the caller.
func yield() { time.Sleep(time.Millisecond) }

// watchedTarget shows the world what passes between the engine and a target.
type watchedTarget struct {
	join.Target
	world   *world
	process *process
	fs      *disk.FS
}

func (t watchedTarget) FS() *disk.FS { return t.fs }

func (t watchedTarget) Open(job join.Job) (join.Session, error) {
	if reserve := job.Reserve; reserve != nil {
		job.Reserve = func(files ...disk.File) { reserve(files...); yield() }
	}
	inner, err := t.Target.Open(job)
	if err != nil {
		return nil, err
	}
	s := &watchedSession{Session: inner, world: t.world, process: t.process}
	if mutate := t.world.session; mutate != nil {
		s.Session = mutate(inner)
	}
	// The engine tells what a session can do from its type.
	type tended interface {
		join.Renewer
		join.Revoker
	}
	switch inner := inner.(type) {
	case join.Resetter:
		return struct {
			join.Session
			join.Resetter
			tended
		}{s, inner, inner.(tended)}, nil
	case tended:
		return struct {
			join.Session
			tended
		}{s, inner}, nil
	case join.Completer:
		return struct {
			join.Session
			join.Completer
		}{s, inner}, nil
	}
	return s, nil
}

type watchedSession struct {
	join.Session
	world   *world
	process *process
	// won is set when the token had yielded its identity before this session began.
	won bool
}

func (s *watchedSession) Prepare(ctx context.Context) (join.Plan, error) {
	yield()
	s.won = len(s.world.from(s.world.offered)) > 0
	s.world.preparing.Store(true)
	defer s.world.preparing.Store(false)
	return s.Session.Prepare(ctx)
}

func (s *watchedSession) Ask(ctx context.Context) (*journal.Grant, error) {
	defer yield()
	return s.Session.Ask(ctx)
}

func (s *watchedSession) Redeem(ctx context.Context) (*journal.Grant, error) {
	defer yield()
	if s.won && s.world.scenario.askable && !s.process.dead {
		s.world.violate(errResent, "its claim had won")
	}
	return s.Session.Redeem(ctx)
}

func (s *watchedSession) Files(answer *journal.Grant) ([]disk.File, error) {
	files, err := s.Session.Files(answer)
	if err == nil {
		s.world.issued = append(s.world.issued, append([]disk.File(nil), files...)) // the engine edits its slice
	}
	return files, err
}

// activator stands for the services that use the credentials.
type activator struct {
	world   *world
	process *process
}

func (activator) Check(config.Join) error { return nil }

func (a activator) Activate(_ context.Context, _ config.Join, details map[string]string) error {
	if fault, alive := a.process.reach("activate", "app.service"); !alive || fault == ioError {
		return errors.New("the restart failed")
	}
	a.world.activated = details["certificate"]
	return nil
}
