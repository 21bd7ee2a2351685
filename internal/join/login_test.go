package join_test

import (
	"context"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// login is a target that needs no token, and whose answer takes one more request to complete.
type login struct {
	target
	expires *time.Time
}

func (login) Tokenless(config.Join) bool { return true }

func (l login) Open(job join.Job) (join.Session, error) {
	return &loginSession{&session{w: l.w, job: job}, *l.expires}, nil
}

type loginSession struct {
	*session
	expires time.Time
}

func (s *loginSession) Redeem(context.Context) (*journal.Grant, error) {
	return &journal.Grant{Data: s.claim, Expires: s.expires}, s.w.step("login")
}

func (s *loginSession) Complete(_ context.Context, answer *journal.Grant) (bool, error) {
	if answer.Details != nil {
		return false, nil
	}
	if record, err := s.w.Journal.Load("default"); err != nil || record.Current == nil || !s.w.kernel.durable() {
		s.w.Errorf("a further request before the answer is durable: %v", err)
	}
	if err := s.w.step("complete"); err != nil {
		return false, err
	}
	answer.Details = map[string]string{"complete": "yes"}
	return true, nil
}

func newLoginWorld(t *testing.T) (*world, *time.Time) {
	w, expires := newWorld(t), new(time.Time)
	w.Targets = []join.Target{login{target{w}, expires}}
	return w, expires
}

func TestLoginIsRepeatedOnlyWhenItMustBe(t *testing.T) {
	w, expires := newLoginWorld(t)
	run := func(why string, want int) {
		t.Helper()
		if w.expect(join.Joined, nil); w.count("login") != want {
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
	if w.expect(join.Interrupted, denied); w.key() != "" {
		t.Error("files were written from half an answer")
	}
	clear(w.on)
	if w.expect(join.Joined, nil); w.count("login") != 1 {
		t.Errorf("steps: %v", w.steps)
	}
}
