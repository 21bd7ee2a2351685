package e2e_test

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A target is a running server that issues one-time tokens.
type target interface {
	address() string
	// mint makes a token that lists only the given address.
	mint(t *testing.T, address string) ticket
}

// A windowed target's server gives its answer once, and cannot be asked for it again. So there is a window that
// no client can close: from the spending request until the answer is in the journal. A run that is interrupted
// inside it must end with exit code 4, and say that the answer is lost. Outside it every guarantee holds.
type windowed interface {
	target
	hasWindow()
}

// A ticket is one token, and what its server knows about it.
type ticket interface {
	text() string
	// secrets are the strings that must never be shown or stored.
	secrets() []string
	// live reports whether the token can still be redeemed.
	live(t *testing.T) bool
	// grants counts the identities that the token has yielded.
	grants(t *testing.T) int
	// use fails unless the credentials in the folder work.
	use(t *testing.T, out string)
}

// A delivery puts a token where a machine will find it, and returns a way to ask if it is still there.
type delivery func(t *testing.T, m *lab.Machine, token string) (present func() bool)

func byFile(t *testing.T, m *lab.Machine, token string) func() bool {
	path := m.GiveToken(t, token)
	return func() bool { return exists(path) }
}

// A contract holds one target and one source to the guarantees that every join gives.
type contract struct {
	target  target
	deliver delivery
}

func (c contract) run(t *testing.T) {
	for _, guarantee := range []struct {
		name string
		test func(*testing.T)
	}{
		{"joins and erases", c.joinsAndErases},
		{"second run makes no connection", c.secondRunIsOffline},
		{"files are durable before the token is erased", c.filesAreDurable},
		{"killed at each step", c.killedAtEachStep},
		{"connection cut at each point", c.cutAtEachPoint},
		{"reply lost and server gone", c.replyLost},
		{"sixteen at once", c.sixteenAtOnce},
		{"local failures come before spending", c.localFailures},
		{"spent token is refused and left", c.spentToken},
		{"wrong server is sent nothing", c.wrongServer},
		{"unreachable server", c.unreachable},
		{"waits for the network", c.waitsForNetwork},
		{"check spends and writes nothing", c.checkIsHarmless},
		{"lost files are restored, and reset removes them", c.restoresAndResets},
	} {
		t.Run(guarantee.name, func(t *testing.T) {
			t.Parallel()
			guarantee.test(t)
		})
	}
}

// An attempt is a new machine that has been given a new token.
type attempt struct {
	*lab.Machine
	ticket
	present func() bool
}

func (c contract) attempt(t *testing.T, address string) attempt {
	t.Helper()
	m, ticket := lab.NewMachine(t), c.target.mint(t, address)
	return attempt{m, ticket, c.deliver(t, m, ticket.text())}
}

// lostInWindow reports whether a run was refused by a windowed target, and then checks that it told the truth.
func (c contract) lostInWindow(t *testing.T, a attempt, result lab.Result) bool {
	t.Helper()
	if _, ok := c.target.(windowed); !ok || result.Exit != exitRefused {
		return false
	}
	for _, result := range []lab.Result{result, a.Join(t)} {
		wantFailure(t, result, exitRefused, "answer is lost")
		a.wantNoSecret(t, result)
	}
	if grants, live, present := a.grants(t), a.live(t), a.present(); grants > 1 || live || !present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	return true
}

// endedInWindow reports whether a run's last steps are the intent, one request, and no file put in place.
func endedInWindow(steps []lab.Step, state string) bool {
	saves, sends := 0, 0
	for _, s := range steps {
		switch {
		case s.From != "" && s.Path == filepath.Join(state, "default.json"):
			saves++
		case saves > 0 && s.Call == "send":
			sends++
		case saves > 0 && s.From != "" && filepath.Dir(s.Path) != state:
			return false
		}
	}
	return saves == 1 && sends == 1
}

func (a attempt) wantJoined(t *testing.T, result lab.Result) {
	t.Helper()
	result.Expect(t, 0)
	if grants, live, present := a.grants(t), a.live(t), a.present(); grants != 1 || live || present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	a.use(t, a.Out)
	a.wantNoSecret(t, result)
}

func (a attempt) wantUnspent(t *testing.T, result lab.Result) {
	t.Helper()
	if grants, live, present := a.grants(t), a.live(t), a.present(); grants != 0 || !live || !present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	a.wantNoSecret(t, result)
}

func (a attempt) wantNoSecret(t *testing.T, result lab.Result) {
	t.Helper()
	places := tree(t, a.State, a.Out, a.Home)
	places["the output"] = fileState{content: result.Stdout + result.Stderr}
	for place, state := range places {
		for _, secret := range a.secrets() {
			if strings.Contains(state.content, secret) {
				t.Errorf("%s holds the token after %s", place, result.Command)
			}
		}
	}
}

func (c contract) joinsAndErases(t *testing.T) {
	a := c.attempt(t, c.target.address())
	joined := a.Join(t, "--json")
	a.wantJoined(t, joined)

	for _, result := range []lab.Result{joined, a.Status(t, "--json").Expect(t, 0)} {
		a.wantNoSecret(t, result)
		wantCopy(t, result, fateOfCopy(t, result))
		join := onlyJoin(t, result)
		if join.Name != "default" || join.State != "joined" || len(join.Files) == 0 {
			t.Errorf("want the join named default, joined and with files, from %v", result)
		}
		for _, path := range join.Files {
			if !exists(path) {
				t.Errorf("%s is reported but missing", path)
			}
		}
	}
	for path, state := range tree(t, a.State, a.Out) {
		if strings.Contains(state.content, "PRIVATE KEY") && state.mode.Perm() != 0o600 {
			t.Errorf("%s holds a key and has mode %v", path, state.mode)
		}
	}
}

func (c contract) secondRunIsOffline(t *testing.T) {
	a := c.attempt(t, c.target.address())
	first := lab.Trace{}.Run(t, a.JoinCommand())
	a.wantJoined(t, first.Result)
	before := tree(t, a.Out)

	second := lab.Trace{}.Run(t, a.JoinCommand())
	a.wantJoined(t, second.Result)
	if first.Count("connect") == 0 || second.Count("connect") != 0 {
		t.Errorf("the first run made %d connections and the second %d", first.Count("connect"), second.Count("connect"))
	}
	if !maps.Equal(before, tree(t, a.Out)) {
		t.Error("the second run rewrote the credentials")
	}
}

// A killed process loses nothing that it wrote, but a power cut does: this reads the order of the system calls.
func (c contract) filesAreDurable(t *testing.T) {
	a := c.attempt(t, c.target.address())
	run := lab.Trace{}.Run(t, a.JoinCommand("--json"))
	a.wantJoined(t, run.Result)

	steps := run.Steps
	if erased := slices.IndexFunc(steps, func(s lab.Step) bool {
		return s.Call == "unlink" && slices.Contains(a.Flags, s.Path)
	}); erased >= 0 {
		steps = steps[:erased]
	}
	for _, path := range onlyJoin(t, run.Result).Files {
		placed := slices.IndexFunc(steps, func(s lab.Step) bool { return s.From != "" && s.Path == path })
		switch {
		case placed < 0:
			t.Errorf("%s was not moved into place whole", path)
		case !slices.Contains(steps[:placed], lab.Step{Call: "sync", Path: steps[placed].From}):
			t.Errorf("%s was not synced before it was moved into place", path)
		case !slices.Contains(steps[placed:], lab.Step{Call: "sync", Path: filepath.Dir(path)}):
			t.Errorf("the folder of %s was not synced afterwards", path)
		}
	}
	if t.Failed() {
		t.Logf("steps: %v", run.Steps)
	}
}

func (c contract) killedAtEachStep(t *testing.T) {
	clean := c.attempt(t, c.target.address())
	clean.wantJoined(t, clean.Join(t))
	want := len(tree(t, clean.Out))

	afterSpending := 0
	for step := 1; ; step++ {
		a := c.attempt(t, c.target.address())
		run := lab.Trace{KillAfter: step}.Run(t, a.JoinCommand())
		if !run.Killed {
			a.wantJoined(t, run.Result)
			if afterSpending == 0 || afterSpending == step-1 {
				t.Errorf("%d of %d kills came after the token was spent; want some on each side", afterSpending, step-1)
			}
			return
		}
		afterSpending += a.grants(t)
		a.wantNoSecret(t, run.Result)
		rerun := a.Join(t)
		rerun.Command += " (killed before, after " + run.Steps[step-1].Call + " " + run.Steps[step-1].Path + ")"
		if endedInWindow(run.Steps, a.State) && c.lostInWindow(t, a, rerun) {
			continue
		}
		a.wantJoined(t, rerun)
		if files := tree(t, a.Out); len(files) != want {
			t.Fatalf("stray files after %s: %v", rerun.Command, slices.Sorted(maps.Keys(files)))
		}
	}
}

func (c contract) cutAtEachPoint(t *testing.T) {
	for _, moment := range []lab.Moment{lab.BeforeRequest, lab.AfterRequest, lab.BeforeReply} {
		for piece := int32(1); ; piece++ {
			proxy := lab.NewProxy(t, lab.FreeAddress(), c.target.address())
			var seen atomic.Int32
			proxy.DropWhen(func(now lab.Moment) bool { return now == moment && seen.Add(1) == piece })
			a := c.attempt(t, proxy.Address)
			result := a.Join(t)
			proxy.DropWhen(nil)
			if result.Exit == exitPending {
				result = a.Join(t)
			}
			// A request that never arrived has spent nothing.
			if moment == lab.BeforeRequest || seen.Load() < piece || !c.lostInWindow(t, a, result) {
				a.wantJoined(t, result)
			}
			if seen.Load() < piece {
				if piece == 1 {
					t.Fatal("nothing passed through the proxy")
				}
				break
			}
		}
	}
}

func (c contract) replyLost(t *testing.T) {
	proxy := lab.NewProxy(t, lab.FreeAddress(), c.target.address())
	a := c.attempt(t, proxy.Address)
	proxy.DropWhen(func(lab.Moment) bool { return a.grants(t) > 0 })

	lost := a.Join(t, "--timeout=4s")
	proxy.DropWhen(nil)
	if c.lostInWindow(t, a, lost) {
		return
	}
	wantFailure(t, lost, exitUnreached)
	a.wantNoSecret(t, lost)
	if a.grants(t) != 1 || !a.present() {
		t.Fatalf("want the token spent and still in place after %v", lost)
	}
	if rerun := a.Join(t); !c.lostInWindow(t, a, rerun) {
		a.wantJoined(t, rerun)
	}
}

func (c contract) sixteenAtOnce(t *testing.T) {
	for range 3 {
		a := c.attempt(t, c.target.address())
		var runs []*lab.Process
		for range 16 {
			runs = append(runs, lab.Start(t, a.JoinCommand()))
		}
		var last lab.Result
		for _, run := range runs {
			last = run.Wait(t).Expect(t, 0)
		}
		a.wantJoined(t, last)
	}
}

func (c contract) localFailures(t *testing.T) {
	for _, fault := range []struct {
		name, cause string
		inject      func(lab.T, string) func()
		inState     bool
	}{
		{"full out", "space", lab.FillDisk, false},
		{"full state", "space", lab.FillDisk, true},
		{"read-only out", "read-only", lab.MakeReadOnly, false},
		{"read-only state", "read-only", lab.MakeReadOnly, true},
	} {
		t.Run(fault.name, func(t *testing.T) {
			a := c.attempt(t, c.target.address())
			dir := a.Out
			if fault.inState {
				dir = a.State
			}
			repair := fault.inject(t, dir)
			for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
				wantFailure(t, result, exitLocal, fault.cause, dir)
				a.wantUnspent(t, result)
			}
			repair()
			a.wantJoined(t, a.Join(t))
		})
	}
}

func (c contract) spentToken(t *testing.T) {
	first := c.attempt(t, c.target.address())
	first.wantJoined(t, first.Join(t))

	m := lab.NewMachine(t)
	second := attempt{m, first.ticket, c.deliver(t, m, first.text())}
	plain, asJSON := second.Join(t), second.Join(t, "--json")
	wantFailure(t, plain, exitRefused)
	if failure := parseReport(t, asJSON.Expect(t, exitRefused)).Error; failure == nil ||
		failure.Code != exitRefused || failure.Message == "" || failure.Hint == "" {
		t.Errorf("want a code, message and hint from %v", asJSON)
	}
	second.wantNoSecret(t, plain)
	second.wantNoSecret(t, asJSON)
	if !second.present() || second.grants(t) != 1 {
		t.Errorf("want the token left in place and one identity after %v", plain)
	}

	second.ticket = c.target.mint(t, c.target.address())
	second.present = c.deliver(t, m, second.text())
	second.wantJoined(t, second.Join(t))
}

func (c contract) wrongServer(t *testing.T) {
	var requests atomic.Int32
	stranger := lab.ServeTLS(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)),
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	a := c.attempt(t, stranger)

	result := a.Join(t, "--timeout=5s")
	wantFailure(t, result, exitUnproven, stranger)
	a.wantUnspent(t, result)

	a.wantJoined(t, a.Join(t, "--address", stranger, "--address", c.target.address()))
	if n := requests.Load(); n != 0 {
		t.Errorf("the wrong server was sent %d requests", n)
	}
}

func (c contract) unreachable(t *testing.T) {
	for _, address := range []string{lab.FreeAddress(), lab.BlackHole(t)} {
		a := c.attempt(t, address)
		result := a.Join(t, briefly)
		wantFailure(t, result, exitUnreached, address)
		a.wantUnspent(t, result)
	}
}

func (c contract) waitsForNetwork(t *testing.T) {
	address := lab.FreeAddress()
	a := c.attempt(t, address)
	run := lab.Start(t, a.JoinCommand())
	awaitProgress(t, run)
	lab.NewProxy(t, address, c.target.address())
	a.wantJoined(t, run.Wait(t))
}

func (c contract) checkIsHarmless(t *testing.T) {
	a := c.attempt(t, c.target.address())
	before := tree(t, a.Dir)
	result := a.Check(t).Expect(t, 0)
	a.wantUnspent(t, result)
	if after := tree(t, a.Dir); !maps.Equal(before, after) {
		t.Errorf("check changed the disk, which now holds %v", slices.Sorted(maps.Keys(after)))
	}
}

func (c contract) restoresAndResets(t *testing.T) {
	a := c.attempt(t, c.target.address())
	a.wantJoined(t, a.Join(t))
	lab.Must(t, os.RemoveAll(a.Out))
	a.wantJoined(t, a.Join(t))
	lab.Exec(t, resetCommand(a.Machine)).Expect(t, 0)
	for path, state := range tree(t, a.State, a.Out) {
		if state.mode.IsRegular() && filepath.Base(path) != "lock" {
			t.Errorf("reset left %s", path)
		}
	}
}
