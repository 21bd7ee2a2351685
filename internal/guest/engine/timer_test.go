package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// wantTimer makes the timer's run, and checks its failure and the steps that it took.
func (w *world) wantTimer(err error, steps ...string) {
	w.Helper()
	w.steps = nil
	if r := w.renew(engine.Renewing{}); !errors.Is(r.Err, err) || steps != nil && !slices.Equal(w.steps, steps) {
		w.Fatalf("got %v after %v, want %v after %v", r.Err, w.steps, err, steps)
	}
}

func TestTimerReportsARefusalOnceAndRenewsAllTheSame(t *testing.T) {
	for name, give := range map[string]func(*world){
		"a token": func(w *world) { w.places["default"] = "tok-dead" },
		"a grant": func(w *world) { w.mint("default", "tok-b"); w.useless["tok-b"] = errRefused },
	} {
		w := joinedWorld(t)
		give(w)
		w.due = time.Now()
		if w.wantTimer(errRefused); w.count("renew") != 1 || w.key() == w.members[0] {
			t.Errorf("%s that is refused has held up the renewal: %v", name, w.steps)
		}
		w.due, w.kernel.calls = time.Now().Add(time.Hour), 0
		if w.wantTimer(nil, "verify"); w.kernel.calls > 0 {
			t.Errorf("%s that was refused has each run write", name)
		}
	}
}

func TestTimerDoesNotJudgeACopy(t *testing.T) {
	w := joinedWorld(t)
	w.instance, w.revoked = "copy", w.members
	w.wantTimer(nil)
	w.expect(report.Joined, nil)
}

func TestTimerLogsInForACredentialThatCameFromAToken(t *testing.T) {
	w := joinedWorld(t)
	w.tokenless, w.revoked = true, slices.Clone(w.members)
	w.fail("renew", errRefused)
	if w.wantTimer(nil); w.count("login") != 1 || w.key() != w.members[1] {
		t.Errorf("key %s of %v; steps: %v", w.key(), w.members, w.steps)
	}
}

func TestServersThatAreAwayHoldUpNoRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.due = time.Now().Add(time.Hour)
		for i := range 8 {
			w.mint(fmt.Sprint("join", i), fmt.Sprint("tok-", i))
		}
		w.run(engine.Request{})
		w.on["verify"] = func() error { time.Sleep(4 * time.Second); return errDown }
		start := time.Now()
		reports, err := w.Renew(t.Context(), engine.Request{Timeout: time.Minute}, engine.Renewing{})
		failed := func(r report.Report) bool { return r.Err != nil }
		if err != nil || len(reports) != 8 || slices.ContainsFunc(reports, failed) ||
			time.Since(start) != 4*time.Second {
			t.Errorf("%v, %+v after %v", err, reports, time.Since(start))
		}
	})
}

func TestRemoteSourceIsAskedOnlyForAJoinThatNeedsIt(t *testing.T) {
	w := joinedWorld(t)
	w.Sources = append(w.Sources, source.Source{Kind: "remote",
		Ask: func(context.Context, source.Query) (source.Reply, error) { return source.Reply{}, w.step("ask") }})
	w.wantTimer(nil, "verify")

	w.yaml, w.due = "joins: {default: {}, later: {}}", time.Now()
	w.fail("ask", errDown)
	reports, err := w.Renew(t.Context(), engine.Request{}, engine.Renewing{})
	if !errors.Is(err, errDown) || len(reports) != 1 || reports[0].Renewal != report.Renewed {
		t.Errorf("%v, %+v", err, reports)
	}

	w.yaml, w.due, w.revoked = "", time.Now().Add(time.Hour), w.members
	clear(w.on)
	w.fail("renew", errRefused)
	w.renew(engine.Renewing{})
	if w.steps = nil; !fault.Is(w.renew(engine.Renewing{}).Err, fault.Refused) || w.count("ask") != 1 {
		t.Errorf("a rejected join took the steps %v", w.steps)
	}
}

func TestWatchActsOnAChangeAndRepeatsOnlyWhatMayPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, version, rounds, failure := make(chan struct{}), "a", 0, error(errRefused)
		defer close(signals)
		sources := source.Set{{
			Watch:   func(context.Context) <-chan struct{} { return signals },
			Version: func(context.Context) (string, error) { return version, nil },
		}}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() { _ = schedule.Watch(ctx, sources, func() {}, func() error { rounds++; return failure }) }()
		after := func(now string, err error) int {
			synctest.Wait()
			version, failure, rounds = now, err, 0
			signals <- struct{}{}
			time.Sleep(time.Minute)
			synctest.Wait()
			return rounds
		}
		if same, other, down := after("a", nil), after("b", errRefused), after("c", errDown); same != 0 || other != 1 ||
			down < 8 || down > 16 {
			t.Errorf("%d rounds for no change, %d for a refusal, and %d for a server that is down", same, other, down)
		}
	})
}
