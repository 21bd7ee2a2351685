package sim

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// The invariants, by what breaks them.
var (
	errDoubled   = errors.New("two identities for one token")
	errUnheld    = errors.New("a spent token whose credentials can be lost")
	errPartial   = errors.New("a partial file")
	errErased    = errors.New("the token is erased before the credentials are durable")
	errResent    = errors.New("the token was sent again without asking")
	errUntrue    = errors.New("a run reported what a power cut could undo")
	errTokenKept = errors.New("the journal holds a token")
	errDiverged  = errors.New("a run with no faults did not recover")
)

func (w *world) violate(invariant error, format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf("%w: %s", invariant, fmt.Sprintf(format, args...))
	}
}

// installed reports whether any power cut would leave all the files of an identity as they should be.
func (w *world) installed(id *identity) bool {
	return slices.ContainsFunc(w.issued, func(files []disk.File) bool {
		proves := func(f disk.File) bool { return bytes.Contains(f.Data, []byte(id.proof)) }
		unsure := func(f disk.File) bool { return !w.drive.certainly(f.Path, func(c content) bool { return c.is(f) }) }
		return slices.ContainsFunc(files, proves) && !slices.ContainsFunc(files, unsure)
	})
}

func (c content) is(f disk.File) bool {
	return c.data == string(f.Data) && c.mode&0o7777 == f.Mode && (f.Owner == nil || c.owner == *f.Owner)
}

// held reports whether any power cut would leave the means to use an identity.
func (w *world) held(id *identity) bool {
	return w.journalHas(func(text string) bool { return strings.Contains(text, id.proof) }) || w.installed(id)
}

// owed lists the identities of which the machine should end with one. LXD lets a client that it trusts keep
// its identity, and has it cancel the new token.
func (w *world) owed() []*identity {
	if won := w.from(w.offered); len(won) > 0 || w.scenario.story == copied {
		return won
	}
	return w.from(w.before)
}

// checkTokens holds at any moment of any scenario.
func (w *world) checkTokens() {
	for _, token := range w.tokens {
		other := func(id *identity) bool { return id.token != token || id.renewed }
		if won := slices.DeleteFunc(slices.Clone(w.identities), other); len(won) > 1 {
			w.violate(errDoubled, "%s and %s", won[0].name, won[1].name)
		}
		if slices.ContainsFunc(search(w.drive.root, "", token), inStateDir) {
			w.violate(errTokenKept, "%.20s", token)
		}
	}
}

// checkSafe holds at any moment, for every state that a power cut at that moment could leave.
func (w *world) checkSafe(leaving bool) {
	w.checkWhole()
	owed := w.owed()
	if len(owed) > 0 && owed[0].inWindow && !w.held(owed[0]) {
		owed = w.from(w.before)
	}
	// The engine may drop the identity from before once it holds the new one, if only in the cache.
	inWindow := slices.ContainsFunc(w.identities, func(id *identity) bool { return id.inWindow })
	if len(owed) > 0 && !slices.ContainsFunc(owed, w.held) && (!inWindow || !w.holdsSome()) {
		w.violate(errUnheld, "neither the journal nor the files are sure to hold %s", owed[0].name)
	} else if !leaving && w.before != "" && len(w.from(w.before))+len(w.from(w.offered)) == 0 {
		w.violate(errUnheld, "the machine has revoked its only identity")
	}
	if w.offered != "" && !w.drive.certainly(tokenFile, func(c content) bool { return c.data == w.offered }) {
		if w.unspent[w.offered] || !slices.ContainsFunc(w.owed(), w.installed) {
			w.violate(errErased, "%s may be gone", tokenFile)
		}
	}
}

// holdsSome reports whether every journal that a power cut could leave has one working identity or another.
func (w *world) holdsSome() bool {
	return w.drive.certainly(journalFile, func(c content) bool {
		return w.holder(c) != nil
	})
}

func (w *world) checkWhole() {
	whole := func(file string, ok func(content) bool) {
		if !w.drive.certainly(file, func(c content) bool { return c.data == absent || ok(c) }) {
			w.violate(errPartial, "%s", file)
		}
	}
	all := slices.Concat(w.issued...)
	for i, f := range all {
		samePath := func(other disk.File) bool { return other.Path == f.Path }
		if slices.IndexFunc(all, samePath) == i {
			whole(f.Path, func(c content) bool {
				return slices.ContainsFunc(all, func(other disk.File) bool { return samePath(other) && c.is(other) })
			})
		}
	}
	for _, file := range []string{renderedFile, secondRenderedFile} {
		whole(file, between("<", ">"))
	}
	if w.scenario.config == rendering {
		for _, folder := range []string{outDir, path.Dir(renderedFile)} {
			whole(folder, func(c content) bool { return c.owner.UID != 0 })
		}
	}
	whole(journalFile, between("{", "}\n"))
}

func between(start, end string) func(content) bool {
	return func(c content) bool { return strings.HasPrefix(c.data, start) && strings.HasSuffix(c.data, end) }
}

// checkReported holds after a run that succeeded.
func (w *world) checkReported(left, changed bool) {
	if left {
		w.checkLeft(changed)
		return
	}
	owed := w.owed()
	i := slices.IndexFunc(owed, w.installed)
	if i < 0 {
		w.violate(errUntrue, "no working identity is installed")
		return
	}
	name, journals := owed[i].name, w.drive.outcomes(journalFile)
	switch files := w.scenario.config == rendering; {
	case !w.drive.certainly(tokenFile, func(c content) bool { return c.data == absent }):
		w.violate(errUntrue, "the token may still be in %s", tokenFile)
	case w.machine > 0 && slices.ContainsFunc(search(w.drive.root, "", w.identities[0].proof), inOutDir):
		w.violate(errUntrue, "the copy still has the original's key pair")
	case changed && len(slices.Compact(journals)) > 1:
		w.violate(errUntrue, "the journal may go back, and the next boot would install and restart again")
	case w.scenario.config != "" && w.activated != name:
		w.violate(errUntrue, "the services were not restarted with %s", name)
	case files && !w.drive.certainly(renderedFile, func(c content) bool { return c.data == "<"+name+">" }):
		w.violate(errUntrue, "%s may not be that of %s", renderedFile, name)
	}
}

func inOutDir(file string) bool { return strings.HasPrefix(file, outDir) }

// checkLeft lets a run that changed nothing leave the journal unsynced, since any boot carries on from there.
func (w *world) checkLeft(changed bool) {
	for _, id := range w.identities {
		found := search(w.drive.root, "", id.proof)
		if !changed {
			found = slices.DeleteFunc(found, inStateDir)
		}
		if !id.revoked || len(found) > 0 {
			w.violate(errUntrue, "%s is revoked: %t, and may be in %v", id.name, id.revoked, found)
		}
	}
	for _, f := range append(slices.Concat(w.issued...), disk.File{Path: renderedFile}) {
		if !w.drive.certainly(f.Path, func(c content) bool { return c.data == absent }) {
			w.violate(errUntrue, "%s may still be there", f.Path)
		}
	}
}

// checkRecovered holds after the run with no faults, which ended with err.
func (w *world) checkRecovered(err error) {
	owed := w.owed()
	switch {
	case len(owed) > 0 && owed[0].inWindow && errors.Is(err, errLost) && fault.Is(err, fault.Refused):
		if w.lost = true; w.before != "" && !slices.ContainsFunc(w.from(w.before), w.installed) {
			w.violate(errDiverged, "the identity from before went with the lost answer")
		}
	case err != nil:
		w.violate(errDiverged, "%v", err)
	case len(owed) > 1:
		w.violate(errDoubled, "%s and %s both work after the renewal", owed[0].name, owed[1].name)
	}
}
