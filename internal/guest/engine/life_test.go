package engine_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// joinedWorld has joined with tok-a. Nothing is due for a day.
func joinedWorld(t *testing.T) *world {
	w := newWorld(t)
	w.due = time.Now().Add(24 * time.Hour)
	w.mint("default", "tok-a")
	w.expect(report.Joined, nil)
	return w
}

func (w *world) renew(how engine.Renewing) report.Report {
	w.Helper()
	reports, err := w.Renew(w.Context(), engine.Request{}, how)
	w.must(err)
	return reports[0]
}

// wantOnly checks that the newest member's key is installed, and that all the others are revoked.
func (w *world) wantOnly(members int) {
	w.Helper()
	slices.Sort(w.revoked)
	if n := len(w.members); n != members || w.key() != w.members[n-1] ||
		!slices.Equal(slices.Compact(w.revoked), slices.Sorted(slices.Values(w.members[:n-1]))) {
		w.Fatalf("key %s of %v, revoked %v; steps: %v", w.key(), w.members, w.revoked, w.steps)
	}
}

// onDisk lists the files, the journal among them, that hold a member's key.
func (w *world) onDisk() (paths []string) {
	w.must(filepath.WalkDir(w.dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		if slices.ContainsFunc(w.members, func(key string) bool { return bytes.Contains(data, []byte(key)) }) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestSecondTokenReplacesAndRevokesTheFirst(t *testing.T) {
	w := joinedWorld(t)
	w.mint("default", "tok-b")
	w.expect(report.Joined, nil)
	w.wantOnly(2)
}

func TestUselessTokenLeavesTheWorkingCredential(t *testing.T) {
	w := joinedWorld(t)
	denied := fault.New(fault.Refused, "denied")
	w.mint("default", "tok-b")
	w.useless["tok-b"] = denied
	if w.expect(report.Joined, denied); w.key() != w.members[0] || len(w.revoked) > 0 {
		t.Fatalf("key %s of %v, revoked %v", w.key(), w.members, w.revoked)
	}
	if r := w.renew(engine.Renewing{Force: true}); r.Err != nil || r.Renewal != report.Renewed ||
		w.key() != w.members[2] {
		t.Fatalf("%+v; key %s of %v", r, w.key(), w.members)
	}
	t.Run("until a later token works, and both are revoked", func(*testing.T) {
		w.mint("default", "tok-c")
		w.expect(report.Joined, nil)
		w.wantOnly(4)
	})
}

func TestUselessTokenIsPromotedOnceItWorks(t *testing.T) {
	w := joinedWorld(t)
	w.mint("default", "tok-b")
	w.useless["tok-b"] = errDown
	w.expect(report.Joined, errDown)
	clear(w.useless)
	w.expect(report.Joined, nil)
	if w.wantOnly(2); len(w.places) > 0 || w.count("redeem") != 2 {
		t.Errorf("places %v, steps %v", w.places, w.steps)
	}
}

func TestGrantThatDiedUnusedIsGivenUp(t *testing.T) {
	w := joinedWorld(t)
	w.mint("default", "tok-b")
	w.useless["tok-b"] = fault.New(fault.Refused, "%w", target.ErrRevoked)
	w.expect(report.Joined, target.ErrRevoked)
	if w.expect(report.Joined, nil); w.key() != w.members[0] || len(w.places) > 0 {
		t.Errorf("key %s of %v, places %v", w.key(), w.members, w.places)
	}
}

func TestServerOfAnEarlierTokenMayBeGone(t *testing.T) {
	w := joinedWorld(t)
	w.mint("default", "tok-b")
	w.fail("revoke", errDown)
	r := w.expect(report.Joined, nil)
	for len(r.ManualSteps) == 0 && w.count("revoke") < 100 {
		r = w.renew(engine.Renewing{})
	}
	if w.steps = nil; len(r.ManualSteps) != 1 || r.ManualSteps[0].Command != "revoke "+w.members[0] || r.Err != nil {
		t.Fatalf("%+v", r)
	}
	if w.expect(report.Joined, nil); len(w.steps) > 0 {
		t.Errorf("the next boot took the steps %v", w.steps)
	}
}

func TestOldCredentialStaysWhileAHookFails(t *testing.T) {
	w := joinedWorld(t)
	w.yaml = hooked
	w.mint("default", "tok-b")
	w.fail("activate", errBroken)
	if w.expect(report.Joined, errBroken); len(w.revoked) > 0 {
		t.Fatal("revoked under a program that may still use it")
	}
	clear(w.on)
	w.expect(report.Joined, nil)
	w.wantOnly(2)
}

func TestNoKeyOutlastsLeaveOrReset(t *testing.T) {
	changes := map[string]func(w *world){
		"moved":       func(w *world) { w.yaml = "joins: {default: {out: " + w.dir + "/moved}}" },
		"other kind":  func(w *world) { w.mint("default", "other-a") },
		"useless":     func(w *world) { w.mint("default", "tok-b"); w.useless["tok-b"] = errDown },
		"not revoked": func(w *world) { w.mint("default", "tok-b"); w.yaml = hooked; w.fail("activate", errBroken) },
		"moved, and its hook fails": func(w *world) {
			w.yaml = "joins: {default: {run: [[hook]], out: " + w.dir + "/moved}}"
			w.fail("activate", errBroken)
		},
	}
	for name, change := range changes {
		for _, leave := range []bool{false, true} {
			w := joinedWorld(t)
			change(w)
			w.run(engine.Request{})
			if leave {
				reports, err := w.Leave(t.Context(), engine.Request{}, engine.Leaving{})
				w.must(cmp.Or(err, reports[0].Err))
			} else {
				_, err := w.Reset(t.Context())
				w.must(err)
			}
			if left := w.onDisk(); len(left) > 0 || leave != (len(w.revoked) == len(w.members)) {
				t.Errorf("%s, leave %t: keys in %v; revoked %v of %v", name, leave, left, w.revoked, w.members)
			}
		}
	}
}

func TestMovedCredentialLeavesNoCopyAndIsNotRevoked(t *testing.T) {
	w := joinedWorld(t)
	w.yaml = "joins: {default: {out: " + w.dir + "/moved}}"
	w.expect(report.Joined, nil)
	if got, want := w.onDisk(), []string{w.dir + "/moved/key", w.journalPath()}; !slices.Equal(got, want) ||
		len(w.revoked) > 0 {
		t.Errorf("keys in %v, want %v; revoked %v", got, want, w.revoked)
	}
}

func TestTokenOfAnotherKindReplacesNothing(t *testing.T) {
	w := joinedWorld(t)
	w.mint("default", "other-a")
	if r := w.expect(report.Joined, nil); r.Kind != "other" || len(r.Earlier) != 1 || w.key() != w.members[0] ||
		len(w.revoked) > 0 {
		t.Fatalf("%+v; key %s of %v, revoked %v", r, w.key(), w.members, w.revoked)
	}
	r := w.renew(engine.Renewing{Force: true})
	if r.Kind != "other" || r.Renewal != report.Renewed || r.Earlier[0].Renewal != report.Renewed ||
		w.key() != w.members[2] {
		t.Errorf("%+v; key %s of %v", r, w.key(), w.members)
	}
}

func TestRenewalGoesOnWhileAReadFails(t *testing.T) {
	w := joinedWorld(t)
	denied := fault.New(fault.Refused, "denied")
	w.fail("complete", denied)
	for n := 2; n <= 3; n++ {
		if r := w.renew(engine.Renewing{Force: true}); !errors.Is(r.Err, denied) || len(w.members) != n ||
			w.key() != w.members[n-1] {
			t.Fatalf("%+v; key %s of %v", r, w.key(), w.members)
		}
	}
	clear(w.on)
	w.must(w.renew(engine.Renewing{}).Err)
	w.wantOnly(3)
}

func TestChangedInstanceFailsToRenewUntilItIsAdopted(t *testing.T) {
	w := newWorld(t)
	w.Sources[0].Kind = "lxd"
	w.mint("default", "tok-a")
	w.expect(report.Joined, nil)
	w.instance = "changed"
	if r := w.renew(engine.Renewing{}); !errors.Is(r.Err, engine.ErrMaybeCopy) || len(w.members) != 1 {
		t.Fatalf("%+v", r)
	}
	w.must(w.renew(engine.Renewing{Adopt: true}).Err)
	w.must(w.renew(engine.Renewing{}).Err)
	w.wantOnly(3)
}

func TestRefusedTokenDoesNotBlockALogin(t *testing.T) {
	w, _ := newLoginWorld(t)
	w.places["default"] = "tok-dead"
	w.expect(report.Joined, nil)
	w.steps = nil
	if w.expect(report.Joined, nil); len(w.steps) > 0 || w.key() != w.members[0] {
		t.Errorf("the next boot took the steps %v", w.steps)
	}
}

func TestOnlyTheServerSaysThatACredentialHasExpired(t *testing.T) {
	w := newWorld(t)
	w.expires = time.Now().Add(-time.Hour)
	w.mint("default", "tok-a")
	w.expect(report.Joined, nil)
	w.expect(report.Joined, nil)
	w.revoked = w.members
	w.fail("renew", errRefused)
	w.expect(report.Rejected, journal.ErrRejected)
	clear(w.on)
	w.expect(report.Joined, nil)
	w.wantOnly(2)
}

func TestSlowServerHoldsUpNeitherOtherJoinsNorOtherRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.yaml = "joins: {slow: {}, waits: {after: [slow]}, quick: {}}"
		w.mint("slow", "other-a")
		w.mint("waits", "tok-a")
		w.mint("quick", "tok-b")
		var begun atomic.Int64
		w.on["begin"] = func() error {
			if begun.Add(1) > 1 {
				return nil
			}
			time.Sleep(20 * time.Second)
			writer, err := w.Journal.TryLock()
			if err != nil {
				t.Errorf("the lock is held: %v", err)
				return nil
			}
			defer writer.Unlock()
			if records, _ := writer.ReadAll(nil); !slices.Equal(records.Where((*journal.Record).Working),
				[]string{"quick"}) {
				t.Errorf("want only the quick join done, of %v", records.Names)
			}
			return nil
		}
		for _, r := range w.run(engine.Request{Timeout: time.Minute}) {
			if r.State != report.Joined || r.Err != nil {
				t.Errorf("%+v", r)
			}
		}
	})
}

func TestNoTimeoutDoesNotWaitLongForTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := newWorld(t), time.Now()
		w.mint("default", "tok-a")
		other, err := w.Journal.TryLock()
		w.must(err)
		defer other.Unlock()
		if w.expect(report.Offered, journal.ErrBusy); time.Since(start) > 2*time.Second {
			t.Errorf("waited for %v", time.Since(start))
		}
	})
}

func TestIdleRunReadsEachRecordAFixedNumberOfTimes(t *testing.T) {
	reads := func(joins int) int64 {
		w := newWorld(t)
		w.due = time.Now().Add(time.Hour)
		for i := range joins {
			w.mint(fmt.Sprint("join", i), fmt.Sprint("tok-", i))
		}
		w.run(engine.Request{})
		w.kernel.opens.Store(0)
		w.renew(engine.Renewing{})
		w.run(engine.Request{})
		return w.kernel.opens.Load()
	}
	if few, many := reads(4), reads(16); many > 4*few {
		t.Errorf("%d files opened for 4 joins, and %d for 16", few, many)
	}
}

func TestGrantThatDiedUnusedDoesNotBlockALogin(t *testing.T) {
	w, _ := newLoginWorld(t)
	w.mint("default", "tok-a")
	w.useless["tok-a"] = fault.New(fault.Refused, "%w", target.ErrRevoked)
	w.run(engine.Request{})
	w.expect(report.Joined, nil)
	w.wantOnly(2)
}
