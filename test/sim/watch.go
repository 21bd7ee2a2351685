package sim

import (
	"context"
	"errors"
	"reflect"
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
	askable bool
}

func (t watchedTarget) Begin(ctx context.Context, job target.Job) (target.Exchange, error) {
	yield() // the engine has just begun to reserve room, and the target may look at the same folders
	reserve := job.Reserve
	job.Reserve = func(files ...disk.File) { reserve(files...); yield() }
	// In a whole life the claim may have gone with a reset.
	won := slices.ContainsFunc(t.world.from(t.world.offered), func(id *identity) bool { return !id.forgotten }) &&
		(job.Resumed || !t.world.scenario.lifelike())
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
	if mutate := t.world.credential; mutate != nil {
		c = mutate(c)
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
	if x.won && x.askable && !x.process.dead {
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
	same := func(earlier []disk.File) bool { return reflect.DeepEqual(earlier, files) }
	if err == nil && !slices.ContainsFunc(c.world.issued, same) {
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
	w, name := a.world, details["certificate"]
	w.activated = name
	if id := w.known(name); id != nil {
		w.serving[id.kind] = name
	} else if w.scenario.protocol.name == agentKind {
		w.serving[agentKind] = name
		w.startAgent(name)
	}
	return nil
}
