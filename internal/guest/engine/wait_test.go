package engine_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// timed runs the only join with a minute to spare, and returns how long that took.
func (w *world) timed() (report.Report, time.Duration) {
	start := time.Now()
	return w.run(engine.Request{Timeout: time.Minute})[0], time.Since(start)
}

func TestWaitsUntilTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		w.fail("redeem", errDown)
		r, took := w.timed()
		if n := w.count("redeem"); !errors.Is(r.Err, errDown) || took != time.Minute || n < 8 || n > 16 {
			t.Errorf("%v after %v and %d tries", r.Err, took, n)
		}
	})
}

func TestRetryAfterIsHonouredAndALostReplyIsNotResent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		busy := fault.New(fault.Unreachable, "busy")
		busy.RetryAfter = 20 * time.Second
		w.fail("reply", busy)
		if r, took := w.timed(); r.Err != nil || took < busy.RetryAfter || w.count("redeem") != 1 {
			t.Errorf("%v after %v; steps: %v", r.Err, took, w.steps)
		}
		w.joinedOnce()
	})
}

func TestRefusalIsNotWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.places["default"] = "tok-dead"
		if r, took := w.timed(); !errors.Is(r.Err, errRefused) || took > 0 {
			t.Errorf("%v after %v", r.Err, took)
		}
	})
}

func TestWaitsForATokenOnlyWhereOneCanTurnUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		if r, took := w.timed(); !fault.Is(r.Err, fault.NoToken) || took > 0 {
			t.Errorf("with nothing to watch: %v after %v", r.Err, took)
		}
		w.signals = make(chan struct{})
		if reports := w.run(engine.Request{Timeout: time.Minute,
			Request: discover.Request{IfPresent: true}}); len(reports) > 0 {
			t.Errorf("if present: %+v", reports)
		}
		time.AfterFunc(10*time.Second, func() {
			synctest.Wait()
			w.mint("default", "tok-a")
			w.signals <- struct{}{}
			close(w.signals)
		})
		if r, took := w.timed(); r.State != report.Joined || took != 10*time.Second {
			t.Errorf("%s (%v) after %v", r.State, r.Err, took)
		}
	})
}

func TestNothingIsDoneWithoutTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		other, err := w.Journal.TryLock()
		w.must(err)
		if r, _ := w.timed(); !fault.IsTemporary(r.Err) || len(w.steps) > 0 {
			t.Errorf("%v; steps: %v", r.Err, w.steps)
		}
		time.AfterFunc(time.Second, other.Unlock)
		w.expect(report.Joined, nil)
	})
}

func TestAfter(t *testing.T) {
	w := newWorld(t)
	w.yaml = "joins: {app: {after: [base]}, base: {}}"
	w.mint("app", "tok-app")
	w.places["base"] = "tok-dead"
	if app := w.run(engine.Request{})[0]; !errors.Is(app.Err, schedule.ErrBlocked) ||
		!fault.Is(app.Err, fault.Refused) || !w.live["tok-app"] {
		t.Fatalf("app: %+v", app)
	}
	w.mint("base", "tok-base")
	for _, r := range w.run(engine.Request{}) {
		if r.State != report.Joined || r.Err != nil {
			t.Errorf("%+v", r)
		}
	}
}

func TestSearchThatTheDeadlineCutsShortHidesNoEarlierResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.signals = make(chan struct{})
		defer close(w.signals)
		search := w.Sources[0].Search
		w.Sources[0].Search = func(ctx context.Context) (source.Findings, error) {
			w.Sources[0].Search = func(ctx context.Context) (source.Findings, error) {
				<-ctx.Done()
				return source.Findings{}, errDown
			}
			return search(ctx)
		}
		if r, _ := w.timed(); !fault.Is(r.Err, fault.NoToken) {
			t.Errorf("got %v", r.Err)
		}
	})
}
