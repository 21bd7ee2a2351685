package sim

import (
	"flag"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"testing"
)

var (
	schedules = flag.Int("schedules", 0, "how many distinct schedules TestSoak plays; none is the quick set")
	lives     = flag.Int("lives", 0, "how many lives TestSoakWholeLives plays; none is the quick set")
	seed      = flag.Uint64("seed", 1, "the seed from which schedules are drawn")
	replays   = flag.Int("replays", 3, "how many schedules of each scenario TestReplay plays twice")
	replay    = flag.String("schedule", "", "the schedule that TestReplay plays, as a failure printed it")
)

func TestSoak(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	e := newExplorer(t, *seed)
	for _, s := range scenarios {
		switch long := *schedules > 0; {
		case long && s.real:
			e.singles(s, anyFault)
			e.pairs(s, 60)
		case long:
			e.singles(s, anyFault)
			e.pairs(s, 1)
		case s.real:
			e.singles(s, func(i injection) bool { return pivotal(i.op) && (i.kind == kill || i.kind == mute) })
		default:
			e.singles(s, func(i injection) bool { return !looks(i.op.verb) })
		}
	}
	e.longer(max(*schedules, len(e.seen)+500))
	t.Log("\n" + e.summary())
	for _, kind := range slices.Concat(op{verb: "send"}.kinds(), op{verb: "write"}.kinds()) {
		if e.kinds[string(kind)] == 0 {
			t.Errorf("no %s fault was injected", kind)
		}
	}
	if e.lost == 0 {
		t.Error("no fault fell in a window")
	}
}

// TestReplay plays the given schedule, or else shows that what a failure prints would repeat it.
func TestReplay(t *testing.T) {
	if *replay != "" {
		s, r := playText(t, *replay)
		for i, trace := range r.traces {
			for _, o := range slices.DeleteFunc(trace, func(o op) bool { return looks(o.verb) }) {
				t.Logf("run %d: %v", i+1, o)
			}
		}
		if t.Log(r.describe(s)); r.violation != nil {
			t.Fail()
		}
		return
	}
	e := newExplorer(t, *seed)
	all := slices.Concat(scenarios, lifeScenarios, upgradeScenarios)
	for i := range *replays * len(all) {
		s := e.newSchedule(all[i%len(all)])
		if s.chaos = 4; s.scenario.story == wholeLife {
			s.chaos = lifeLength
		}
		r := play(t, s, mutation{})
		_, again := playText(t, r.replayable(s).String())
		if !reflect.DeepEqual(essence(r), essence(again)) {
			t.Errorf("played twice, a schedule differs:\n%s\n%s", r.describe(s), again.describe(s))
			logDifference(t, r, again)
			logDifference(t, again, r)
		}
	}
}

func logDifference(t *testing.T, a, b result) {
	for i := range min(len(a.traces), len(b.traces)) {
		for _, o := range a.traces[i] {
			if !slices.Contains(b.traces[i], o) {
				t.Logf("run %d had %v only once", i+1, o)
			}
		}
	}
}

func playText(t *testing.T, text string) (schedule, result) {
	s, err := parseSchedule(text)
	if err != nil {
		t.Fatal(err)
	}
	return s, play(t, s, mutation{})
}

// essence leaves out the text of errors, which may hold a random fingerprint.
func essence(r result) []any {
	all := []any{len(r.fired), r.lost, r.violation == nil}
	for i, trace := range r.traces {
		all = append(all, sorted(trace), r.endings[i] == fmt.Sprint(nil))
	}
	return all
}
