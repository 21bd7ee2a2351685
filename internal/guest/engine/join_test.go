package engine_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
)

const hooked = "joins: {default: {run: [[hook]]}}"

func (w *world) run(req engine.Request) []report.Report {
	w.Helper()
	reports, err := w.Join(w.Context(), req)
	w.must(err)
	return reports
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// expect makes one attempt at the only join, and checks its outcome.
func (w *world) expect(state report.State, err error) report.Report {
	w.Helper()
	r := w.run(engine.Request{})[0]
	if r.State != state || !errors.Is(r.Err, err) {
		w.Fatalf("got %s (%v), want %s (%v); steps: %v", r.State, r.Err, state, err, w.steps)
	}
	return r
}

// joinedOnce checks that the server has one member, whose key is installed, and that no token is left.
func (w *world) joinedOnce() {
	w.Helper()
	if !slices.Equal(w.members, []string{w.key()}) || len(w.places) > 0 {
		w.Fatalf("members %v, key %s, tokens left %v; steps: %v", w.members, w.key(), w.places, w.steps)
	}
}

func (w *world) journalPath() string { return filepath.Join(w.Journal.Dir, "default.json") }

func TestEachStepIsDurableBeforeTheNext(t *testing.T) {
	w := newWorld(t)
	w.yaml = hooked
	w.mint("default", "tok-a")
	w.on["redeem"] = func() error {
		if !w.kernel.durable() {
			t.Error("the token is sent before the claim is synced")
		}
		return nil
	}
	w.on["erase"] = func() error {
		record, err := w.Journal.Load("default")
		if err != nil || !record.Granted() || w.key() == "" || !w.kernel.durable() {
			t.Errorf("the token is erased before the answer and the files are synced: %+v, %v", record, err)
		}
		return nil
	}
	r := w.expect(report.Joined, nil)
	w.joinedOnce()
	if want := []string{"check", "begin", "recover", "redeem", "reply", "finalize", "erase",
		"activate"}; !slices.Equal(w.steps, want) {
		t.Errorf("steps %v, want %v", w.steps, want)
	}
	if !r.Changed || len(r.Locations) != 1 || r.Locations[0].State != journal.Erased || !w.kernel.durable() {
		t.Errorf("report %+v, durable %v", r, w.kernel.durable())
	}
	if data, err := os.ReadFile(w.journalPath()); err != nil || strings.Contains(string(data), "tok-a") {
		t.Errorf("the journal holds the token, or is missing: %v", err)
	}

	w.steps, w.kernel.calls = nil, 0
	if r := w.expect(report.Joined, nil); r.Changed || len(w.steps) > 0 || w.kernel.calls > 0 {
		t.Errorf("a second run took the steps %v and made %d writes", w.steps, w.kernel.calls)
	}
}

func TestRerunCuresAFailureAtAnyStep(t *testing.T) {
	for step, state := range map[string]report.State{
		"check": report.Offered, "begin": report.Offered, "recover": report.Offered,
		"redeem": report.Interrupted, "reply": report.Interrupted,
		"finalize": report.Joined, "erase": report.Joined, "activate": report.Joined,
	} {
		t.Run(step, func(t *testing.T) {
			w := newWorld(t)
			w.yaml = hooked
			w.mint("default", "tok-a")
			w.fail(step, errBroken)
			r := w.expect(state, errBroken)
			if fault.Is(r.Err, fault.Pending) != (state == report.Joined) {
				t.Errorf("class %v in the state %s", fault.Of(r.Err).Class, state)
			}
			if erased := step == "activate"; erased != (len(w.places) == 0) ||
				erased != (r.Locations[0].State == journal.Erased) {
				t.Errorf("places %v, reported as %v", w.places, r.Locations)
			}
			clear(w.on)
			w.expect(report.Joined, nil)
			w.joinedOnce()
			for _, once := range []string{"redeem", "finalize", "erase", "activate"} {
				if n := w.count(once); once == step && n != 2 || once != step && n != 1 {
					t.Errorf("%s was called %d times: %v", once, n, w.steps)
				}
			}
		})
	}
}

func TestRerunCuresADiskThatDiesAtAnyWrite(t *testing.T) {
	for n := 1; ; n++ {
		w := newWorld(t)
		w.yaml, w.kernel.dieAt = hooked, n
		w.mint("default", "tok-a")
		r := w.run(engine.Request{})[0]
		if !w.kernel.dead() {
			if n < 10 {
				t.Fatalf("a join made only %d writes", n)
			}
			return
		}
		if r.Err == nil || len(w.places) == 0 && w.key() == "" {
			t.Fatalf("write %d: error %v, places %v, key %q", n, r.Err, w.places, w.key())
		}
		w.kernel.dieAt = 0
		w.expect(report.Joined, nil)
		w.joinedOnce()
		if w.count("redeem") != 1 || w.count("activate") == 0 {
			t.Fatalf("write %d: steps %v", n, w.steps)
		}
	}
}

func TestLostReplyIsRecoveredWithoutTheToken(t *testing.T) {
	w := newWorld(t)
	w.mint("default", "tok-a")
	w.fail("reply", errDown)
	w.expect(report.Interrupted, errDown)
	clear(w.places)
	w.expect(report.Joined, nil)
	w.joinedOnce()
}

func TestBlockedOutputIsFoundBeforeSpending(t *testing.T) {
	w := newWorld(t)
	w.mint("default", "tok-a")
	w.must(os.MkdirAll(w.keyPath("default"), 0o755))
	w.expect(report.Offered, disk.ErrNotRegular)
	if !w.live["tok-a"] {
		t.Error("the token was spent")
	}
}

func TestNothingIsSpentOnceToldToStop(t *testing.T) {
	w := newWorld(t)
	w.mint("default", "tok-a")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	w.on["recover"] = func() error { stop(); return nil }
	reports, err := w.Join(ctx, engine.Request{})
	if err != nil || reports[0].Err == nil || !w.live["tok-a"] {
		t.Errorf("got %+v, %v; steps: %v", reports, err, w.steps)
	}
}

func TestCheckAndStatusChangeNothing(t *testing.T) {
	w := newWorld(t)
	w.mint("default", "tok-a")
	checked, err := w.Check(t.Context(), engine.Request{})
	w.must(err)
	status, err := w.Status(t.Context(), engine.Request{}, false)
	w.must(err)
	left, err := os.ReadDir(w.dir)
	w.must(err)
	if checked[0].State != report.Ready || status[0].State != report.Offered || len(left) > 0 || !w.live["tok-a"] {
		t.Errorf("check %+v, status %+v, files %v, steps %v", checked, status, left, w.steps)
	}
}

func TestMissingFileIsRestoredAndEditsAreKept(t *testing.T) {
	w := newWorld(t)
	w.yaml = hooked
	w.mint("default", "tok-a")
	w.expect(report.Joined, nil)
	conf := w.keyPath("default") + ".conf"
	w.must(errors.Join(os.Remove(w.keyPath("default")), os.WriteFile(conf, []byte("edited"), 0o644)))
	w.steps = nil
	w.expect(report.Joined, nil)
	w.joinedOnce()
	if data, _ := os.ReadFile(conf); string(data) != "edited" || !slices.Equal(w.steps, []string{"activate"}) {
		t.Errorf("the other file holds %q; steps: %v", data, w.steps)
	}
}

func TestDamagedJournalKeepsTheCredentials(t *testing.T) {
	w := newWorld(t)
	w.mint("default", "tok-a")
	w.expect(report.Joined, nil)
	w.must(os.Truncate(w.journalPath(), 50))
	w.expect(report.Damaged, journal.ErrDamaged)
	w.joinedOnce()

	w.mint("default", "tok-b")
	w.expect(report.Joined, nil)
	if kept, _ := filepath.Glob(w.journalPath() + ".damaged-*"); len(kept) != 1 || w.key() != w.members[1] {
		t.Errorf("kept %v; key %s of %v", kept, w.key(), w.members)
	}
}

func TestCopyOfAMachine(t *testing.T) {
	t.Run("keeps its credentials until new ones work", func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		w.expect(report.Joined, nil)
		w.instance = "copy"
		if r := w.expect(report.Joined, nil); len(r.Notes) == 0 {
			t.Error("nothing says that the id has changed")
		}
		w.places["default"] = "tok-dead"
		w.expect(report.Joined, errRefused)
		if w.key() != w.members[0] {
			t.Fatal("a refused token cost the working key")
		}
		w.mint("default", "tok-b")
		w.expect(report.Joined, nil)
		if w.key() != w.members[1] || w.key() == w.members[0] {
			t.Errorf("key %s of %v", w.key(), w.members)
		}
	})
	t.Run("does not use the original's claim", func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		w.fail("reply", errDown)
		w.expect(report.Interrupted, errDown)
		clear(w.on)
		w.instance = "copy"
		w.mint("default", "tok-b")
		w.expect(report.Joined, nil)
		if len(w.members) != 2 || w.key() == w.members[0] {
			t.Errorf("key %s of %v", w.key(), w.members)
		}
	})
}
