package engine_test

import (
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
)

func newLoginWorld(t *testing.T) (*world, *time.Time) {
	w := newWorld(t)
	w.tokenless = true
	return w, &w.expires
}

func TestLoginIsRepeatedOnlyWhenItMustBe(t *testing.T) {
	w, expires := newLoginWorld(t)
	run := func(why string, want int) {
		t.Helper()
		if w.expect(report.Joined, nil); w.count("login") != want {
			t.Fatalf("%s: %d logins, want %d", why, w.count("login"), want)
		}
	}
	run("first boot", 1)
	run("second boot", 1)
	w.instance, *expires = "copy", time.Now().Add(-time.Hour)
	run("on a copy", 2)
	*expires = time.Now().Add(time.Hour)
	run("once expired", 3)
	run("while valid", 3)
}

func TestIncompleteAnswerResumesWithoutSpendingAgain(t *testing.T) {
	w, _ := newLoginWorld(t)
	denied := fault.New(fault.Refused, "denied")
	w.fail("complete", denied)
	if w.expect(report.Interrupted, denied); w.key() != "" {
		t.Error("files were written from half an answer")
	}
	w.fail("complete", nil)
	if w.expect(report.Joined, nil); w.count("login") != 1 {
		t.Errorf("steps: %v", w.steps)
	}
}
