package sim

import (
	"context"
	"errors"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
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
	"claim-join-files fsync:/var/lib/tokenjoin#3": "the digests saved before rendering are for leave and reset, which no scenario runs",
	"claim-join-files fsync:/var/lib/tokenjoin#4": "the record before activation is for a hook to read; the one before it leads to the same end",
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
			by, violation := hunt(t, s, mutation{kernel: func(k *kernel) disk.Kernel { return forgetful{k, o} }}, crashes)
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

// incurious is a session that answers some of its Asks with no, and never puts them to the server.
type incurious struct {
	join.Session
	redeemed, afterRefusal bool
}

func (s *incurious) Redeem(ctx context.Context) (*journal.Grant, error) {
	s.redeemed = true
	return s.Session.Redeem(ctx)
}

func (s *incurious) Ask(ctx context.Context) (*journal.Grant, error) {
	if s.redeemed == s.afterRefusal {
		return nil, nil
	}
	return s.Session.Ask(ctx)
}

func TestASkippedQuestionIsCaught(t *testing.T) {
	for _, name := range []string{"claim-join", "lxd-join"} {
		for _, c := range []struct {
			afterRefusal bool
			fault        kind
			want         error
		}{{false, mute, errResent}, {true, late1, errDiverged}} {
			m := mutation{session: func(s join.Session) join.Session { return &incurious{Session: s, afterRefusal: c.afterRefusal} }}
			if _, got := hunt(t, scenarioNamed(name), m, func(i injection) bool { return i.kind == c.fault }); !errors.Is(got, c.want) {
				t.Errorf("%s, skipping Ask (after a refusal: %t): got %v, want %v", name, c.afterRefusal, got, c.want)
			}
		}
	}
}

// fickle is a session that makes a new claim for each try, as a script around the stock client would.
func fickle(s join.Session) join.Session {
	s.(*claimSession).job.Resumed = false
	return s
}

func TestAForgottenClaimIsCaught(t *testing.T) {
	_, got := hunt(t, scenarioNamed("claim-join"), mutation{session: fickle}, func(i injection) bool { return i.kind == slow })
	if !errors.Is(got, errDoubled) {
		t.Errorf("got %v, want %v", got, errDoubled)
	}
}
