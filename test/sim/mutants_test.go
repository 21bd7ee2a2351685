package sim

import (
	"context"
	"errors"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/once"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// hunt tries single faults of some kind on a broken product until one shows it.
func hunt(t *testing.T, s *scenario, m mutation, wanted func(injection) bool) (schedule, error) {
	base := schedule{scenario: s}
	r := play(t, base, m)
	if r.violation != nil {
		return base, r.violation
	}
	for single := range following(base, r, wanted) {
		if r := play(t, single, m); r.violation != nil {
			return single, r.violation
		}
	}
	return base, nil
}

// forgetful is a kernel on which one fsync of the first run does nothing, or all those of the root.
type forgetful struct {
	*kernel
	skipped op
}

func (k forgetful) Fsync(fd int) error {
	k.mu.Lock()
	o := op{verb: "fsync", object: k.files[fd].path}
	skip := k.run == 1 && k.skipped.object == o.object && (k.skipped.nth == k.counts[o]+1 || o.object == "/")
	if skip {
		k.counts[o]++
	}
	k.mu.Unlock()
	if skip {
		return nil
	}
	return k.kernel.Fsync(fd)
}

// spare lists the fsyncs of a join without which, one at a time, every invariant holds.
var spare = map[string]string{
	"lxd-join fsync:/var/lib/tokenjoin#2":         askAgain,
	"claim-join-files fsync:/var/lib/tokenjoin#2": askAgain,
	"claim-join-files fsync:/var/lib/tokenjoin#3": "the digests saved before rendering are for leave and reset",
	"claim-join-files fsync:/var/lib/tokenjoin#4": "the record before activation is only for a hook to read",
}

const askAgain = "the answer can be had again with the claim, as long as the server is there and remembers it"

func TestEachDroppedFsyncIsCaught(t *testing.T) {
	crashes := func(i injection) bool {
		return i.op.verb == "fsync" && i.kind == kill || i.op.verb == "receive" && i.kind == cut
	}
	for _, name := range []string{"once-join", "lxd-join", "claim-join-files"} {
		s := scenarioNamed(name)
		var caught int
		for _, o := range play(t, schedule{scenario: s}, mutation{}).traces[0] {
			// The root is synced once for each folder in it. These were all made before, so any one would do.
			if o.verb != "fsync" || o.object == "/" && o.nth > 1 {
				continue
			}
			m := mutation{kernel: func(k *kernel) disk.Kernel { return forgetful{k, o} }}
			by, violation := hunt(t, s, m, crashes)
			switch why := spare[name+" "+o.String()]; {
			case violation == nil && why == "":
				t.Errorf("%s: dropping %v went unnoticed", name, o)
			case violation == nil:
				t.Logf("%s: %v is spare: %s", name, o, why)
			case why != "":
				t.Errorf("%s: %v is listed as spare, but without it: %v", name, o, violation)
			default:
				caught++
				t.Logf("%s: without %v, %v shows %v", name, o, by.faults, violation)
			}
		}
		if caught == 0 {
			t.Errorf("%s: no fsync was dropped", name)
		}
	}
}

type begin func(context.Context, target.Target, target.Job) (target.Exchange, error)

type beginner struct {
	target.Target
	begin begin
}

func (t beginner) Begin(ctx context.Context, job target.Job) (target.Exchange, error) {
	return t.begin(ctx, t.Target, job)
}

// beginning changes how targets begin an exchange.
func beginning(b begin) mutation {
	return mutation{target: func(t target.Target) target.Target { return beginner{t, b} }}
}

// incurious is an exchange that answers some of the questions about its claim with no, and never asks the server.
type incurious struct {
	target.Exchange
	redeemed, afterRefusal bool
}

func (x *incurious) Redeem(ctx context.Context) (*journal.Grant, error) {
	x.redeemed = true
	return x.Exchange.Redeem(ctx)
}

func (x *incurious) Recover(ctx context.Context) (*journal.Grant, error) {
	if x.redeemed == x.afterRefusal {
		return nil, once.ErrUnspent
	}
	return x.Exchange.Recover(ctx)
}

func TestASkippedQuestionIsCaught(t *testing.T) {
	for _, name := range []string{"claim-join", "lxd-join"} {
		for _, c := range []struct {
			afterRefusal bool
			fault        kind
			want         error
		}{{false, mute, errResent}, {true, late1, errDiverged}} {
			m := beginning(func(ctx context.Context, t target.Target, job target.Job) (target.Exchange, error) {
				x, err := t.Begin(ctx, job)
				return &incurious{Exchange: x, afterRefusal: c.afterRefusal}, err
			})
			_, got := hunt(t, scenarioNamed(name), m, func(i injection) bool { return i.kind == c.fault })
			if !errors.Is(got, c.want) {
				t.Errorf("%s (after a refusal: %t): got %v, want %v", name, c.afterRefusal, got, c.want)
			}
		}
	}
}

// fickle makes a new claim for each try, as a script around the stock client would.
func fickle(ctx context.Context, t target.Target, job target.Job) (target.Exchange, error) {
	job.Resumed = false
	return t.Begin(ctx, job)
}

func TestAForgottenClaimIsCaught(t *testing.T) {
	_, got := hunt(t, scenarioNamed("claim-join"), beginning(fickle), func(i injection) bool { return i.kind == slow })
	if !errors.Is(got, errDoubled) {
		t.Errorf("got %v, want %v", got, errDoubled)
	}
}
