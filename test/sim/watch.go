package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// yield returns once the goroutines that the product has just started are done, since virtual time passes only
// when all are waiting. It keeps them from racing with the caller.
func yield() { time.Sleep(time.Millisecond) }

// watchedTarget shows the world what passes between the engine and a target.
type watchedTarget struct {
	target.Target
	world   *world
	process *process
}

func (t watchedTarget) Begin(ctx context.Context, job target.Job) (target.Exchange, error) {
	yield()
	reserve := job.Reserve
	job.Reserve = func(files ...disk.File) { reserve(files...); yield() }
	won := len(t.world.from(t.world.offered)) > 0
	t.world.preparing.Store(true)
	defer t.world.preparing.Store(false)
	x, err := t.Target.Begin(ctx, job)
	if err != nil {
		return nil, err
	}
	return watchedExchange{x, t, won}, nil
}

func (t watchedTarget) Load(job target.Job, grant *journal.Grant) (target.Credential, error) {
	return t.watch(t.Target.Load(job, grant))
}

func (t watchedTarget) watch(c target.Credential, err error) (target.Credential, error) {
	if err != nil {
		return nil, err
	}
	return watchedCredential{c, t}, nil
}

type watchedExchange struct {
	target.Exchange
	watchedTarget
	// won is set when the token had yielded its identity before this exchange began.
	won bool
}

func (x watchedExchange) Recover(ctx context.Context) (*journal.Grant, error) {
	defer yield()
	return x.Exchange.Recover(ctx)
}

func (x watchedExchange) Redeem(ctx context.Context) (*journal.Grant, error) {
	defer yield()
	if x.won && x.world.scenario.askable && !x.process.dead {
		x.world.violate(errResent, "its claim had won")
	}
	return x.Exchange.Redeem(ctx)
}

func (x watchedExchange) Credential(grant *journal.Grant) (target.Credential, error) {
	return x.watch(x.Exchange.Credential(grant))
}

type watchedCredential struct {
	target.Credential
	watchedTarget
}

func (c watchedCredential) Files() ([]disk.File, error) {
	files, err := c.Credential.Files()
	if err == nil {
		c.world.issued = append(c.world.issued, slices.Clone(files))
	}
	return files, err
}

func (c watchedCredential) Renew(ctx context.Context, force bool) (target.Exchange, error) {
	x, err := c.Credential.Renew(ctx, force)
	if err != nil {
		return nil, err
	}
	return watchedExchange{x, c.watchedTarget, false}, nil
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
