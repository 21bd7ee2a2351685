package join

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// ErrOrphans means that credentials are on disk, or may be, which no record accounts for.
var ErrOrphans = errors.New("the journal has no record of files that may hold credentials")

// Locator is a [Target] that can tell where its files are without the journal.
type Locator interface {
	// OwnFiles lists the files that a join with these settings may write.
	OwnFiles(spec config.Join) []string
	// Orphans finds what provably came from tokenjoin, in the target's usual folders and in those of joins.
	Orphans(joins config.Config) ([]Orphan, error)
}

// KeySharer is a [Target] whose joins may share a folder and the key in it. Its login with no token only tries
// whether that key is trusted already.
type KeySharer interface{ SharesKey() }

// Orphan is the files of one join, found without its record.
type Orphan struct {
	// Join is empty if the files do not tell.
	Join  string
	Files []string
	// Proof is the file that shows them to be ours, with its content less any secret. It is removed last.
	Proof disk.File
}

// localConfig is the config as far as this machine holds it. A mistake there must not hold up a reset.
func (e *Engine) localConfig(ctx context.Context, docs []config.Document) config.Config {
	for _, source := range e.Sources {
		found, _ := source.Search(ctx) // one that does not answer has no config to give
		docs = slices.Concat(docs, found.Configs)
	}
	joins, err := config.LoadPart(e.Schema(), docs...)
	if err != nil {
		e.Log.Warn("the paths in the config were not searched for credentials: " + err.Error())
	}
	return joins
}

// orphans finds the credentials of joins that have no record, and the files that such joins may have rendered.
func (e *Engine) orphans(ctx context.Context, docs []config.Document) (ours []Orphan, doubtful []string, err error) {
	joins := e.localConfig(ctx, docs)
	// With another --state-dir, what the usual journal knows of is no orphan.
	var known []string
	for _, record := range (&Engine{Journal: journal.Store{FS: e.FS, Dir: journal.DefaultDir}}).records() {
		if current := record.Current; current != nil {
			known = slices.Concat(known, current.Files, renderedPaths(current.Spec))
		}
	}
	for _, target := range e.Targets {
		if locator, ok := target.(Locator); ok {
			found, failure := locator.Orphans(joins)
			err = cmp.Or(err, failure)
			found = slices.DeleteFunc(found, func(o Orphan) bool { return slices.Contains(known, o.Proof.Path) })
			ours = append(ours, found...)
		}
	}
	for _, spec := range joins {
		joined := slices.ContainsFunc(ours, func(o Orphan) bool { return o.Join == spec.Name || o.Join == "" })
		for _, f := range spec.Files {
			// On a machine that never joined, the file may be a package's own, which a join is meant to replace.
			info, missing := e.FS.Stat(f.Path)
			private := info.Mode&0o7777 == f.Permissions() && info.Mode&0o004 == 0
			if missing == nil && info.Regular() && (joined || private) && !slices.Contains(known, f.Path) {
				doubtful = append(doubtful, f.Path)
			}
		}
	}
	return ours, doubtful, err
}

// resetOrphans removes the credentials that are provably ours, and fails while others may be left.
func (e *Engine) resetOrphans(ctx context.Context, docs []config.Document, cleared *Cleared) error {
	ours, doubtful, failure := e.orphans(ctx, docs)
	doubtful = slices.DeleteFunc(doubtful, func(path string) bool { return slices.Contains(cleared.Files, path) })
	for _, o := range ours {
		removed, err := e.FS.RemoveAll(o.Files...)
		cleared.Files, failure = append(cleared.Files, removed...), cmp.Or(failure, err)
	}
	for _, o := range ours {
		// The proof stays while work is left, so that the next reset does not take this for a machine that never joined.
		if len(doubtful) > 0 || failure != nil {
			_, err := e.FS.Write(o.Proof)
			failure = cmp.Or(failure, err)
			continue
		}
		removed, err := e.FS.RemoveAll(o.Proof.Path)
		cleared.Files, failure = append(cleared.Files, removed...), err
	}
	if failure != nil || len(doubtful) == 0 {
		return failure
	}
	return fault.New(fault.Local, "%w: %s", ErrOrphans, strings.Join(doubtful, ", ")).
		Next("the config renders them: remove them, or move away those that are your own, and run again")
}

// checkNoOrphans keeps a machine that has lost its journal from passing for one with nothing to leave.
func (e *Engine) checkNoOrphans(ctx context.Context, docs []config.Document) error {
	ours, paths, err := e.orphans(ctx, docs)
	for _, o := range ours {
		paths = slices.Concat(paths, slices.DeleteFunc(o.Files, e.FS.Missing), []string{o.Proof.Path})
	}
	if len(paths) == 0 {
		return err
	}
	slices.Sort(paths)
	return fault.New(fault.Local, "%w: %s", ErrOrphans, strings.Join(slices.Compact(paths), ", ")).
		Next("pass --state-dir if the journal is not in %s; "+
			"or else remove the identity on its server, and run `tokenjoin reset`", e.Journal.Dir)
}
