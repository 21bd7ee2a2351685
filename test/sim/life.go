package sim

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/conflict"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// lifeLength is how many of a life's runs are drawn from its seed.
const lifeLength = 8

// event is what happens to a machine between two runs.
type event string

const (
	goodToken    event = "a good token"
	refusedToken event = "a token that is refused"
	uselessToken event = "a token whose grant is denied all use"
	deadToken    event = "a token whose grant is revoked at once"
	otherToken   event = "a token of another kind"
	takenToken   event = "the token is taken away"
	movedOut     event = "out is moved"
	changedFiles event = "files is changed"
	cloning      event = "the machine is copied"
	expiry       event = "logins expire"
	revocation   event = "an operator revokes all that the machine has"
	emptying     event = "the credentials' files are emptied"
)

// The more often a thing is listed, the more likely it is.
var (
	events = []event{
		"", "", "", "", "", goodToken, goodToken, goodToken, goodToken, refusedToken, uselessToken, deadToken,
		otherToken, takenToken, movedOut, movedOut, changedFiles, changedFiles, cloning, expiry,
		revocation, revocation, emptying,
	}
	commands = slices.Concat(
		slices.Repeat([]story{first}, 10), slices.Repeat([]story{renewing}, 3),
		slices.Repeat([]story{timer}, 5), []story{onlyRenewing, leaving, leavingLocally, resetting})

	outDirs = []string{outDir, "/srv/other/out"}
	// templates are the values of `files`. Each renders "<", a mark, the identity's name and ">".
	templates = []map[string]string{
		nil, {renderedFile: ""}, {renderedFile: "new ", secondRenderedFile: ""}, {secondRenderedFile: "new "},
	}
)

// step is an event, and the command that follows it.
type step struct {
	event   event
	command story
}

// life is what a whole life has come to, apart from the server and the disk.
type life struct {
	// out and files index outDirs and templates.
	out, files int
	// working holds the kinds of which a working credential has been installed, and not given up since.
	working map[string]bool
	// serving names, for each kind, the identity that the services were last restarted with.
	serving map[string]string
}

func (l life) config() string {
	var files []string
	for _, path := range slices.Sorted(maps.Keys(templates[l.files])) {
		mark := templates[l.files][path]
		files = append(files, fmt.Sprintf(`{path: %s, template: "<%s{{.certificate}}>"}`, path, mark))
	}
	const text = "joins: {default: {restart: [app.service], out: %s, files: [%s]}}"
	return fmt.Sprintf(text, outDirs[l.out], strings.Join(files, ", "))
}

// liveLife plays a machine's life: events and commands that the seed draws, with faults. Then the faults stop, and
// the machine must still be able to join, and to end clean.
func (w *world) liveLife() {
	dice := rand.New(rand.NewPCG(w.seed, math.MaxUint64))
	steps := w.script
	if steps == nil {
		w.files = dice.IntN(len(templates))
		for range lifeLength {
			steps = append(steps, step{events[dice.IntN(len(events))], commands[dice.IntN(len(commands))]})
		}
	}
	for _, s := range steps {
		_ = w.play(s.event, s.command)
	}
	_ = w.play("", []story{first, timer}[dice.IntN(2)])
	_ = w.play("", first)
	_ = w.play(goodToken, []story{first, timer}[dice.IntN(2)])
	_ = w.play("", []story{leaving, resetting}[dice.IntN(2)])
}

// upgrade plays the runs of a machine whose record an earlier release wrote. Once the faults stop, the command must
// succeed, and then so must leaving.
func (w *world) upgrade() {
	command := w.scenario.stored.command
	for range w.runs() {
		_ = w.play("", command)
	}
	w.network.overtake(math.MaxInt32)
	for _, command := range []story{command, leaving} {
		if err := w.play("", command); err != nil {
			w.violate(errDiverged, "%v", err)
		}
	}
}

// play is one event, and the run that follows it. The invariants judge the run, which may well fail.
func (w *world) play(e event, command story) error {
	if w.violation != nil {
		return nil
	}
	// A request outlasts a run, but not an operator's next move.
	if e != "" || command.ends() {
		w.network.overtake(math.MaxInt32)
	}
	w.happen(e)
	w.config = w.life.config()
	w.told = append(w.told, tell(e, command))
	if command.ends() {
		clear(w.working)
	}
	for _, id := range w.identities {
		id.forgotten = id.forgotten || command == resetting
	}
	faults := len(w.fired)
	err := w.run(len(w.traces)+1, command)
	if err != nil && len(w.fired) == faults && mustSucceed(e, command, err) {
		w.violate(errDiverged, "%v", err)
	}
	if err == nil && len(w.fired) == faults && command == timer && e == goodToken && w.unspent[w.offered] {
		w.violate(errUnnoticed, "the timer has left a good token")
	}
	return err
}

func tell(e event, command story) string {
	return strings.TrimPrefix(string(e)+", then ", ", then ") + string(command)
}

// mustSucceed reports whether a run with no faults has no excuse for its error.
func mustSucceed(e event, command story, err error) bool {
	switch {
	case command == leaving: // an interrupted join has to be finished first
		return !fault.Is(err, fault.Usage)
	case command.ends():
		return true
	case errors.Is(err, conflict.ErrCollision): // two kinds of credential cannot render one file
		return false
	case (command == first || command == timer) && (e == goodToken || e == otherToken):
		return !errors.Is(err, journal.ErrRejected) // a token cures only the credential of its own kind
	}
	return !fault.Is(err, fault.Refused) && !fault.Is(err, fault.NoToken)
}

func (w *world) happen(e event) {
	switch e {
	case goodToken, refusedToken, uselessToken, deadToken:
		w.offer(w.scenario.protocol)
		w.unspent[w.offered], w.flaws[w.offered] = e != refusedToken, e
	case otherToken:
		w.offer(*w.scenario.other)
	case takenToken:
		w.drive.remove(tokenFile)
	case movedOut:
		w.out = (w.out + 1) % len(outDirs)
	case changedFiles:
		w.files = (w.files + 1) % len(templates)
	case cloning:
		w.copyMachine()
	case revocation:
		for _, id := range w.identities {
			id.struck, id.revoked = id.struck || !id.revoked, true
		}
		clear(w.working)
	case emptying:
		for _, p := range w.scenario.protocols() {
			if path := credentialFile(outDirs[w.out], p.name); w.drive.read(path) != absent {
				w.drive.put(path, "")
				w.issued = append(w.issued, []disk.File{{Path: path, Mode: 0o600}}) // no fault of tokenjoin's
				delete(w.working, p.name)
			}
		}
	case expiry:
		time.Sleep(2 * loginLife)
		for _, id := range w.identities {
			id.revoked = id.revoked || id.token == ""
		}
		if kind := loginModel.name; !w.worksAnywhere(kind) || !w.known(w.serving[kind]).works() {
			delete(w.working, kind)
		}
	}
}
