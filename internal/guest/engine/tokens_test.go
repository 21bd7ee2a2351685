package engine_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

func TestUnusableTokensAreLeftAlone(t *testing.T) {
	for want, places := range map[error]map[string]string{
		source.ErrTwoTokens:     {"default/1": "tok-a", "default/2": "tok-b"},
		target.ErrNotAToken:     {"default": "hunter2"},
		source.ErrTokenTooLarge: {"default": "tok-" + strings.Repeat("a", source.MaxToken)},
	} {
		w := newWorld(t)
		w.places = places
		if r := w.run(engine.Request{})[0]; !errors.Is(r.Err, want) || len(w.steps) > 0 {
			t.Errorf("got %v, want %v; steps: %v", r.Err, want, w.steps)
		}
	}
}

func TestEveryCopyOfOneTokenIsErased(t *testing.T) {
	w := newWorld(t)
	w.mint("default/1", "tok-a")
	w.places["default/2"] = "\"tok-a\"\r\n"
	w.expect(report.Joined, nil)
	w.joinedOnce()
}

func TestRefusalLeavesTheToken(t *testing.T) {
	w := newWorld(t)
	w.places["default"] = "tok-dead"
	w.expect(report.Refused, errRefused)
	if w.places["default"] == "" || w.key() != "" || w.steps[len(w.steps)-1] != "recover" {
		t.Errorf("places %v, key %q, steps %v", w.places, w.key(), w.steps)
	}
}

func TestRefusedTokenGivesWayForGood(t *testing.T) {
	w := newWorld(t)
	w.places["default/1"] = "tok-dead"
	w.expect(report.Refused, errRefused)
	w.mint("default/2", "tok-b")
	w.expect(report.Joined, nil)
	w.steps = nil
	if w.expect(report.Joined, nil); len(w.steps) > 0 {
		t.Errorf("the next boot took the steps %v", w.steps)
	}
}

func readOnlyWorld(t *testing.T) *world {
	w := newWorld(t)
	w.mint("default", "tok-a")
	w.fail("erase", &source.ReadOnlyError{Reason: "out of reach", Command: "remove it"})
	if c := w.expect(report.Joined, nil).Locations[0]; c.State != journal.ReadOnly || c.Command != "remove it" {
		t.Fatalf("copy %+v", c)
	}
	w.steps = nil
	return w
}

func TestSpentTokenThatStaysOnOffer(t *testing.T) {
	w := readOnlyWorld(t)
	if c := w.expect(report.Joined, nil).Locations[0]; c.State != journal.ReadOnly || len(w.steps) > 0 {
		t.Errorf("copy %+v, steps %v", c, w.steps)
	}
	clear(w.places)
	if c := w.expect(report.Joined, nil).Locations[0]; c.State != journal.Erased {
		t.Errorf("once removed from outside: %+v", c)
	}
	clear(w.on)
	w.places["default"] = "tok-a"
	w.expect(report.Joined, nil)
	w.joinedOnce()
	if w.count("redeem") > 0 {
		t.Error("a spent token that came back was sent again")
	}
}

func TestUnreadableCopyIsNotCalledErased(t *testing.T) {
	w := readOnlyWorld(t)
	w.unreadable["default"] = true
	if c := w.run(engine.Request{})[0].Locations[0]; c.State == journal.Erased {
		t.Errorf("the token is still there, but its copy is %+v", c)
	}
}

func TestBareRunErasesThePlaceThatAnInterruptedOneWasGiven(t *testing.T) {
	w := newWorld(t)
	w.mint(".named", "tok-a")
	w.fail("redeem", errDown)
	w.run(engine.Request{Request: discover.Request{Token: &config.Place{Source: "place", Key: ".named"}}})
	clear(w.on)
	w.expect(report.Joined, nil)
	w.joinedOnce()
}

func TestNewTokenDoesNotStarveOldWork(t *testing.T) {
	for _, step := range []string{"finalize", "erase", "activate"} {
		w := newWorld(t)
		w.yaml = hooked
		w.mint("default/1", "tok-a")
		w.fail(step, errBroken)
		w.expect(report.Joined, errBroken)
		clear(w.on)
		w.places["default/2"] = "tok-dead"
		if w.expect(report.Joined, errRefused); w.count(step) != 2 {
			t.Errorf("%s was not tried again: %v", step, w.steps)
		}
	}
}

func TestInterruptedTokenGoesBeforeANewOne(t *testing.T) {
	for _, named := range []*config.Place{nil, {Source: "place", Key: "default/2"}} {
		w := newWorld(t)
		w.mint("default/1", "tok-a")
		w.fail("reply", errDown)
		w.expect(report.Interrupted, errDown)
		clear(w.on)
		w.mint("default/2", "tok-b")
		if r := w.run(engine.Request{Request: discover.Request{Token: named}})[0]; r.State != report.Joined ||
			w.places["default/1"] != "" {
			t.Errorf("given %v: %s (%v), with the tokens %v left", named, r.State, r.Err, w.places)
		}
	}
}

func TestRefusalCausedByOurOwnSlowRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.mint("default", "tok-a")
		w.fail("reply", errDown)
		w.expect(report.Interrupted, errDown)
		late := w.members
		w.members, w.steps = nil, nil
		w.on["recover"] = func() error {
			if w.count("recover") == 4 {
				w.members = late
			}
			return nil
		}
		w.expect(report.Joined, nil)
		w.joinedOnce()
	})
}
