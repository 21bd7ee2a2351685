package sim

import (
	"errors"
	"slices"
	"strings"
)

// The invariants of a whole life, by what breaks them.
var (
	errDowngraded = errors.New("a working credential gave way to one that does not work")
	errForgotten  = errors.New("an identity that the journal can lose")
	errLingers    = errors.New("what was replaced is still there")
	errSecretLeft = errors.New("a secret outlasts leave or reset")
	errTrespass   = errors.New("a copy touched the original's credential")
	errUnnoticed  = errors.New("the timer has passed over something")
)

// outcome is how a run ended.
type outcome struct {
	command story
	// succeeded is exit 0, and calm is set when no fault struck and no request is still on its way.
	succeeded, changed, calm bool
}

func (w *world) checkLife(o outcome) {
	w.checkWhole()
	w.checkOnRecord()
	w.checkStillWorking(o)
	if o.command == timer && o.calm {
		w.checkNoticed(o)
	}
	switch {
	case !o.succeeded:
	case o.command.ends():
		w.checkNothingLeft(o)
		clear(w.serving)
	case o.command == first:
		w.checkJoined()
		if o.calm {
			w.checkTidy()
		}
	}
}

// checkNoticed holds after a timer's run with no faults. It succeeds with no credential installed that is revoked or
// emptied, and from then on neither does a boot.
func (w *world) checkNoticed(o outcome) {
	for _, p := range w.scenario.protocols() {
		id := w.known(w.serving[p.name])
		if id == nil || id.machine != w.machine || id.forgotten {
			continue
		}
		path := credentialFile(outDirs[w.out], p.name)
		dead := id.struck && strings.Contains(w.drive.read(path), id.proof)
		emptied := w.drive.read(path) == ""
		if id.noticed = id.noticed || dead; o.succeeded && (dead || emptied) {
			w.violate(errUnnoticed, "%s is revoked or emptied", id.name)
		}
	}
}

// mustOwn is for a request that only the machine which won an identity may make.
func (m model) mustOwn(name, does string) {
	if id := m.known(name); id != nil && id.machine != m.machine && !m.process.dead {
		m.violate(errTrespass, "it %s %s", does, name)
	}
}

func (w *world) journalHas(test func(text string) bool) bool {
	return w.drive.certainly(journalFile, func(c content) bool { return test(c.data) })
}

// listed reports whether a journal tells an operator of an identity. One whose grant never came has no name there.
func listed(journal string, id *identity) bool {
	return strings.Contains(journal, manualRevocation(id.name)) ||
		!id.granted && strings.Contains(journal, "an interrupted join may have spent its token")
}

// answersFor reports whether this machine is the one to see an identity to its end.
func (w *world) answersFor(id *identity) bool {
	return !id.revoked && !id.forgotten && !id.inWindow && id.machine == w.machine
}

// checkOnRecord holds that all that was granted stays on record until it is gone.
func (w *world) checkOnRecord() {
	for _, id := range w.identities {
		if w.journalHas(func(text string) bool { return strings.Contains(text, `"data":"`+id.proof) }) {
			id.granted, id.inWindow = true, false
		}
		onRecord := func(text string) bool { return strings.Contains(text, id.proof) || listed(text, id) }
		if w.answersFor(id) && !w.journalHas(onRecord) {
			w.violate(errForgotten, "%s", id.name)
		}
	}
}

// holder returns the working identity that some content is the credential of, or nil.
func (w *world) holder(c content) *identity {
	for _, id := range w.identities {
		if id.works() && strings.Contains(c.data, id.proof) {
			return id
		}
	}
	return nil
}

// worksIn reports whether any power cut would leave a working credential of a kind in a folder.
func (w *world) worksIn(folder, kind string) bool {
	return w.drive.certainly(credentialFile(folder, kind), func(c content) bool { return w.holder(c) != nil })
}

func (w *world) worksAnywhere(kind string) bool {
	return slices.ContainsFunc(outDirs, func(folder string) bool { return w.worksIn(folder, kind) })
}

func (w *world) checkStillWorking(o outcome) {
	for _, p := range w.scenario.protocols() {
		works := w.worksAnywhere(p.name)
		if id := w.known(w.serving[p.name]); id != nil && id.excused && id.revoked {
			delete(w.working, p.name)
		}
		// An agent needs the new files before it can try the token. The old ones must be back once a join knows.
		trying := p.name == agentKind && (!o.calm || o.command != first)
		if w.working[p.name] && !works && !trying {
			w.violate(errDowngraded, "no %s credential is sure to work", p.name)
		}
		if name := w.serving[p.name]; w.working[p.name] && name != "" && !trying && !w.known(name).works() {
			w.violate(errDowngraded, "the services run with %s", name)
		}
		w.working[p.name] = w.working[p.name] || works && o.succeeded && o.command == first
	}
}

// checkJoined holds after a join that exits 0: a credential works, and is where the config says.
func (w *world) checkJoined() {
	// A boot does not ask the server, so it knows of a revocation only from the timer.
	excused := func(id *identity) bool {
		return (id.excused || id.struck && !id.noticed) && id.revoked && w.serving[id.kind] == id.name
	}
	if slices.ContainsFunc(w.identities, excused) {
		return
	}
	why := "no working credential is in " + outDirs[w.out]
	for _, p := range w.scenario.protocols() {
		if !w.worksIn(outDirs[w.out], p.name) {
			continue
		}
		id := w.holder(content{data: w.drive.read(credentialFile(outDirs[w.out], p.name))})
		if why = w.unused(id); why == "" {
			return
		}
	}
	w.violate(errUntrue, "%s", why)
}

// unused says what is still to be done for an installed identity, if anything.
func (w *world) unused(id *identity) string {
	for path, mark := range templates[w.files] {
		if !w.drive.certainly(path, func(c content) bool { return c.data == "<"+mark+id.name+">" }) {
			return "the rendered files may not be those of " + id.name
		}
	}
	if id.token != "" && len(search(w.drive.root, "", id.token)) > 0 {
		return "the token of " + id.name + " may still be on the disk"
	}
	if w.serving[id.kind] != id.name {
		return "the services were not restarted with " + id.name
	}
	return ""
}

// checkTidy holds after a join with no faults that exits 0. Of each kind that works, one credential is left, in one
// folder. A useless grant may wait to be tried again, until a later token of its kind takes its place.
func (w *world) checkTidy() {
	for i, id := range w.identities {
		found := slices.DeleteFunc(search(w.drive.root, "", id.proof), inStateDir)
		latest := !slices.ContainsFunc(w.identities[i+1:], func(later *identity) bool {
			return later.kind == id.kind && later.granted && !later.renewed
		})
		switch inUse := id.name == w.serving[id.kind]; {
		case !w.working[id.kind], id.useless && latest:
		case inUse && len(slices.Compact(found)) > 1, !inUse && len(found) > 0:
			w.violate(errLingers, "%s may be in %v", id.name, found)
		case !inUse && w.answersFor(id) && !w.journalHas(func(text string) bool { return listed(text, id) }):
			w.violate(errLingers, "%s is neither revoked nor listed", id.name)
		}
	}
}

func inStateDir(file string) bool { return strings.HasPrefix(file, stateDir) }

// checkNothingLeft lets a run that changed nothing leave the journal unsynced, since any boot carries on from there.
func (w *world) checkNothingLeft(o outcome) {
	journal := w.drive.read(journalFile)
	admitted := strings.Contains(journal, `"state":"pending"`) || strings.Contains(journal, `"state":"read-only"`)
	secrets := []string{"<id", "<new id"}
	for _, id := range w.identities {
		if secrets = append(secrets, id.proof); id.granted && id.token != "" && !admitted {
			secrets = append(secrets, id.token)
		}
		if w.answersFor(id) && !listed(journal, id) {
			w.violate(errLingers, "%s is neither revoked nor listed", id.name)
		}
	}
	for _, secret := range secrets {
		found := search(w.drive.root, "", secret)
		if !o.changed && o.command != resetting {
			found = slices.DeleteFunc(found, inStateDir)
		}
		if len(found) > 0 {
			w.violate(errSecretLeft, "%q may be in %v", secret, found)
		}
	}
}
