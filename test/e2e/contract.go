//go:build lab

package e2e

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

// A Target is a running server that issues one-time tokens.
type Target interface {
	Address() string
	// Mint makes a token that lists only the given address.
	Mint(t *testing.T, address string) Ticket
}

// A Windowed target's server gives its answer once, and cannot be asked for it again. So there is a window that
// no client can close: from the spending request until the answer is in the journal. A run that is interrupted
// inside it must end with exit code 4, and say that the answer is lost. Outside it every guarantee holds.
type Windowed interface {
	Target
	HasWindow()
}

// A Ticket is one token, and what its server knows about it.
type Ticket interface {
	Text() string
	// Secrets are the strings that must never be shown or stored.
	Secrets() []string
	// Live reports whether the token can still be redeemed.
	Live(t *testing.T) bool
	// Grants counts the identities that the token has yielded.
	Grants(t *testing.T) int
	// Use fails unless the credentials in the folder work.
	Use(t *testing.T, out string)
}

// A delivery puts a token where a machine will find it, and returns a way to ask if it is still there.
type delivery func(t *testing.T, m *lab.Machine, token string) (present func() bool)

func ByFile(t *testing.T, m *lab.Machine, token string) func() bool {
	path := m.GiveToken(t, token)
	return func() bool { return Exists(path) }
}

// A Contract holds one target and one source to the guarantees that every join gives.
type Contract struct {
	Target  Target
	Deliver delivery
}

// RunForSource is Run for a source, with a target that has had a Run of its own. The cuts of the connection, which
// are many and do not touch the source, are then made only at full size.
func (c Contract) RunForSource(t *testing.T) { c.run(t, lab.FullSize()) }

func (c Contract) Run(t *testing.T) { c.run(t, true) }

func (c Contract) run(t *testing.T, withCuts bool) {
	const cuts = "connection cut at each point"
	for _, guarantee := range []struct {
		name string
		test func(*testing.T)
	}{
		{"joins and erases", c.joinsAndErases},
		{"second run makes no connection", c.SecondRunIsOffline},
		{"files are durable before the token is erased", c.filesAreDurable},
		{"killed at each step", c.KilledAtEachStep},
		{cuts, c.CutAtEachPoint},
		{"reply lost and server gone", c.ReplyLost},
		{"sixteen at once", c.sixteenAtOnce},
		{"local failures come before spending", c.localFailures},
		{"spent token is refused and left", c.SpentToken},
		{"wrong server is sent nothing", c.WrongServer},
		{"unreachable server", c.unreachable},
		{"waits for the network", c.WaitsForNetwork},
		{"check spends and writes nothing", c.CheckIsHarmless},
		{"lost files are restored, and reset removes them", c.restoresAndResets},
	} {
		if guarantee.name == cuts && !withCuts {
			continue
		}
		t.Run(guarantee.name, func(t *testing.T) {
			t.Parallel()
			guarantee.test(t)
		})
	}
}

// An Attempt is a new machine that has been given a new token.
type Attempt struct {
	*lab.Machine
	Ticket
	Present func() bool
}

func (c Contract) Attempt(t *testing.T, address string) Attempt {
	t.Helper()
	m, ticket := lab.NewMachine(t), c.Target.Mint(t, address)
	return Attempt{m, ticket, c.Deliver(t, m, ticket.Text())}
}

// LostInWindow reports whether a run was refused by a windowed target, and then checks that it told the truth.
func (c Contract) LostInWindow(t *testing.T, a Attempt, result lab.Result) bool {
	t.Helper()
	if _, ok := c.Target.(Windowed); !ok || result.Exit != ExitRefused {
		return false
	}
	for _, result := range []lab.Result{result, a.Join(t)} {
		WantFailure(t, result, ExitRefused, "answer is lost")
		a.WantNoSecret(t, result)
	}
	if grants, live, present := a.Grants(t), a.Live(t), a.Present(); grants > 1 || live || !present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	return true
}

// EndedInWindow reports whether a run's last steps are the intent, one request, and no file put in place.
func EndedInWindow(steps []lab.Step, state string) bool {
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

func (a Attempt) WantJoined(t *testing.T, result lab.Result) {
	t.Helper()
	result.Expect(t, 0)
	if grants, live, present := a.Grants(t), a.Live(t), a.Present(); grants != 1 || live || present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	a.Use(t, a.Out)
	a.WantNoSecret(t, result)
}

func (a Attempt) WantUnspent(t *testing.T, result lab.Result) {
	t.Helper()
	if grants, live, present := a.Grants(t), a.Live(t), a.Present(); grants != 0 || !live || !present {
		t.Fatalf("%d identities, token live: %v, token present: %v, after %v", grants, live, present, result)
	}
	a.WantNoSecret(t, result)
}

func (a Attempt) WantNoSecret(t *testing.T, result lab.Result) {
	t.Helper()
	places := Tree(t, a.State, a.Out, a.Home)
	places["the output"] = FileState{Content: result.Stdout + result.Stderr}
	for place, state := range places {
		for _, secret := range a.Secrets() {
			if strings.Contains(state.Content, secret) {
				t.Errorf("%s holds the token after %s", place, result.Command)
			}
		}
	}
}

func (c Contract) joinsAndErases(t *testing.T) {
	a := c.Attempt(t, c.Target.Address())
	joined := a.Join(t, "--json")
	a.WantJoined(t, joined)

	for _, result := range []lab.Result{joined, a.Status(t, "--json").Expect(t, 0)} {
		a.WantNoSecret(t, result)
		WantCopy(t, result, fateOfCopy(t, result))
		join := OnlyJoin(t, result)
		if join.Name != "default" || join.State != "joined" || len(join.Files) == 0 {
			t.Errorf("want the join named default, joined and with files, from %v", result)
		}
		for _, path := range join.Files {
			if !Exists(path) {
				t.Errorf("%s is reported but missing", path)
			}
		}
	}
	for path, state := range Tree(t, a.State, a.Out) {
		if strings.Contains(state.Content, "PRIVATE KEY") && state.Mode.Perm() != 0o600 {
			t.Errorf("%s holds a key and has mode %v", path, state.Mode)
		}
	}
}

func (c Contract) SecondRunIsOffline(t *testing.T) {
	a := c.Attempt(t, c.Target.Address())
	first := lab.Trace{}.Run(t, a.JoinCommand())
	a.WantJoined(t, first.Result)
	before := Tree(t, a.Out)

	second := lab.Trace{}.Run(t, a.JoinCommand())
	a.WantJoined(t, second.Result)
	if first.Count("connect") == 0 || second.Count("connect") != 0 {
		t.Errorf("the first run made %d connections and the second %d", first.Count("connect"), second.Count("connect"))
	}
	if !maps.Equal(before, Tree(t, a.Out)) {
		t.Error("the second run rewrote the credentials")
	}
}

// A killed process loses nothing that it wrote, but a power cut does: this reads the order of the system calls.
func (c Contract) filesAreDurable(t *testing.T) {
	a := c.Attempt(t, c.Target.Address())
	run := lab.Trace{}.Run(t, a.JoinCommand("--json"))
	a.WantJoined(t, run.Result)

	steps := run.Steps
	if erased := slices.IndexFunc(steps, func(s lab.Step) bool {
		return s.Call == "unlink" && slices.Contains(a.Flags, s.Path)
	}); erased >= 0 {
		steps = steps[:erased]
	}
	for _, path := range OnlyJoin(t, run.Result).Files {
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

func (c Contract) KilledAtEachStep(t *testing.T) {
	clean := c.Attempt(t, c.Target.Address())
	clean.WantJoined(t, clean.Join(t))
	want := len(Tree(t, clean.Out))

	afterSpending := 0
	var killer lab.Killer
	for step := 1; ; step++ {
		a := c.Attempt(t, c.Target.Address())
		run := killer.Run(t, a.JoinCommand())
		if !run.Killed {
			a.WantJoined(t, run.Result)
			if afterSpending == 0 || afterSpending == step-1 {
				t.Errorf("%d of %d kills came after the token was spent; want some on each side", afterSpending, step-1)
			}
			return
		}
		afterSpending += a.Grants(t)
		a.WantNoSecret(t, run.Result)
		rerun := a.Join(t)
		rerun.Command += " (killed before, after " + run.Steps[killer.Step-1].Call + " " +
			run.Steps[killer.Step-1].Path + ")"
		if EndedInWindow(run.Steps, a.State) && c.LostInWindow(t, a, rerun) {
			continue
		}
		a.WantJoined(t, rerun)
		if files := Tree(t, a.Out); len(files) != want {
			t.Fatalf("stray files after %s: %v", rerun.Command, slices.Sorted(maps.Keys(files)))
		}
	}
}

func (c Contract) CutAtEachPoint(t *testing.T) {
	for _, moment := range []lab.Moment{lab.BeforeRequest, lab.AfterRequest, lab.BeforeReply} {
		for piece := int32(1); ; piece++ {
			proxy := lab.NewProxy(t, lab.FreeAddress(), c.Target.Address())
			var seen atomic.Int32
			proxy.DropWhen(func(now lab.Moment) bool { return now == moment && seen.Add(1) == piece })
			a := c.Attempt(t, proxy.Address)
			result := a.Join(t)
			proxy.DropWhen(nil)
			if result.Exit == ExitPending {
				result = a.Join(t)
			}
			// A request that never arrived has spent nothing.
			if moment == lab.BeforeRequest || seen.Load() < piece || !c.LostInWindow(t, a, result) {
				a.WantJoined(t, result)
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

func (c Contract) ReplyLost(t *testing.T) {
	proxy := lab.NewProxy(t, lab.FreeAddress(), c.Target.Address())
	a := c.Attempt(t, proxy.Address)
	proxy.DropWhen(func(lab.Moment) bool { return a.Grants(t) > 0 })

	lost := a.Join(t, "--timeout=2s")
	// On a busy machine the time can run out before the token is spent.
	if lost.Exit == ExitUnreached && a.Grants(t) == 0 {
		lost = a.Join(t, "--timeout=20s")
	}
	proxy.DropWhen(nil)
	if c.LostInWindow(t, a, lost) {
		return
	}
	WantFailure(t, lost, ExitUnreached)
	a.WantNoSecret(t, lost)
	if a.Grants(t) != 1 || !a.Present() {
		t.Fatalf("want the token spent and still in place after %v", lost)
	}
	if rerun := a.Join(t); !c.LostInWindow(t, a, rerun) {
		a.WantJoined(t, rerun)
	}
}

func (c Contract) sixteenAtOnce(t *testing.T) {
	for range lab.Size(1, 3) {
		a := c.Attempt(t, c.Target.Address())
		var runs []*lab.Process
		for range 16 {
			runs = append(runs, lab.Start(t, a.JoinCommand()))
		}
		var last lab.Result
		for _, run := range runs {
			last = run.Wait(t).Expect(t, 0)
		}
		a.WantJoined(t, last)
	}
}

func (c Contract) localFailures(t *testing.T) {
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
			a := c.Attempt(t, c.Target.Address())
			dir := a.Out
			if fault.inState {
				dir = a.State
			}
			repair := fault.inject(t, dir)
			for _, result := range []lab.Result{a.Check(t), a.Join(t)} {
				WantFailure(t, result, ExitLocal, fault.cause, dir)
				a.WantUnspent(t, result)
			}
			repair()
			a.WantJoined(t, a.Join(t))
		})
	}
}

func (c Contract) SpentToken(t *testing.T) {
	first := c.Attempt(t, c.Target.Address())
	first.WantJoined(t, first.Join(t))

	m := lab.NewMachine(t)
	second := Attempt{m, first.Ticket, c.Deliver(t, m, first.Text())}
	// LXD answers alike for a token that its restart has lost, so the first run waits for another.
	plain, asJSON := second.Join(t, "--timeout=5s"), second.Join(t, "--json")
	WantFailure(t, plain, ExitRefused)
	if failure := ParseReport(t, asJSON.Expect(t, ExitRefused)).Error; failure == nil ||
		failure.Code != ExitRefused || failure.Message == "" || failure.Hint == "" {
		t.Errorf("want a code, message and hint from %v", asJSON)
	}
	second.WantNoSecret(t, plain)
	second.WantNoSecret(t, asJSON)
	if !second.Present() || second.Grants(t) != 1 {
		t.Errorf("want the token left in place and one identity after %v", plain)
	}

	second.Ticket = c.Target.Mint(t, c.Target.Address())
	second.Present = c.Deliver(t, m, second.Text())
	second.WantJoined(t, second.Join(t))
}

func (c Contract) WrongServer(t *testing.T) {
	var requests atomic.Int32
	stranger := lab.ServeTLS(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)),
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	a := c.Attempt(t, stranger)

	result := a.Join(t, "--timeout=5s")
	WantFailure(t, result, ExitUnproven, stranger)
	a.WantUnspent(t, result)

	a.WantJoined(t, a.Join(t, "--address", stranger, "--address", c.Target.Address()))
	if n := requests.Load(); n != 0 {
		t.Errorf("the wrong server was sent %d requests", n)
	}
}

func (c Contract) unreachable(t *testing.T) {
	for _, address := range []string{lab.FreeAddress(), lab.BlackHole(t)} {
		a := c.Attempt(t, address)
		result := a.Join(t, Briefly)
		WantFailure(t, result, ExitUnreached, address)
		a.WantUnspent(t, result)
	}
}

func (c Contract) WaitsForNetwork(t *testing.T) {
	address := lab.FreeAddress()
	a := c.Attempt(t, address)
	run := lab.Start(t, a.JoinCommand())
	AwaitProgress(t, run)
	lab.NewProxy(t, address, c.Target.Address())
	a.WantJoined(t, run.Wait(t))
}

func (c Contract) CheckIsHarmless(t *testing.T) {
	a := c.Attempt(t, c.Target.Address())
	before := Tree(t, a.Dir)
	result := a.Check(t).Expect(t, 0)
	a.WantUnspent(t, result)
	if after := Tree(t, a.Dir); !maps.Equal(before, after) {
		t.Errorf("check changed the disk, which now holds %v", slices.Sorted(maps.Keys(after)))
	}
}

func (c Contract) restoresAndResets(t *testing.T) {
	a := c.Attempt(t, c.Target.Address())
	a.WantJoined(t, a.Join(t))
	lab.Must(t, os.RemoveAll(a.Out))
	a.WantJoined(t, a.Join(t))
	lab.Exec(t, ResetCommand(a.Machine)).Expect(t, 0)
	for path, state := range Tree(t, a.State, a.Out) {
		if state.Mode.IsRegular() && filepath.Base(path) != "lock" {
			t.Errorf("reset left %s", path)
		}
	}
}

// fateOfCopy is the state in which the contract leaves a join's one copy.
func fateOfCopy(t *testing.T, result lab.Result) string {
	t.Helper()
	if copies := OnlyJoin(t, result).Copies; len(copies) > 0 && strings.HasPrefix(copies[0].Place, "metadata:") {
		return "read-only"
	}
	return "erased"
}
