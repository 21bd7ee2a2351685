// Package orphan finds credentials on disk that no record accounts for, as after the state folder was deleted.
package orphan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// ErrFound means that such credentials are on disk, or may be.
var ErrFound = errors.New("the journal has no record of files that may hold credentials")

// localConfig is the config as far as this machine holds it. A mistake there must not hold up a reset.
func localConfig(ctx context.Context, g *discover.Guest, docs []config.Document) config.Config {
	for _, s := range g.Sources {
		if s.Search != nil {
			found, _ := s.Search(ctx) // one that does not answer has no config to give
			docs = slices.Concat(docs, found.Configs)
		}
	}
	joins, err := config.LoadPart(g.Schema(), docs...)
	if err != nil {
		g.Log.Warn("some paths in the config may not have been searched for credentials: " + err.Error())
	}
	return joins
}

// recorded lists the files that the usual journal knows of. They are no orphans to a run with another --state-dir.
func recorded(g *discover.Guest) (paths []string) {
	records, _ := journal.Store{FS: g.FS, Dir: journal.DefaultDir}.ReadAll(nil)
	for _, name := range records.Names {
		record := records.Record(name)
		paths = slices.AppendSeq(paths, maps.Keys(record.Rendered))
		for _, e := range record.Entries() {
			paths = append(paths, e.Files...)
		}
	}
	return paths
}

// find returns the credentials of joins that have no record, and the files that such joins may have rendered.
func find(
	ctx context.Context, g *discover.Guest, docs []config.Document,
) (ours []target.Orphan, doubtful []string, err error) {
	joins, known := localConfig(ctx, g, docs), recorded(g)
	for _, t := range g.Targets {
		found, failure := t.Orphans(joins)
		ours, err = append(ours, found...), cmp.Or(err, failure)
	}
	ours = slices.DeleteFunc(ours, func(o target.Orphan) bool { return slices.Contains(known, o.Proof.Path) })
	for _, settings := range joins {
		joined := slices.ContainsFunc(ours, func(o target.Orphan) bool {
			return o.Join == settings.Name || o.Join == ""
		})
		for _, f := range settings.Files {
			// On a machine that never joined, the file may be a package's own, which a join is meant to replace.
			info, missing := g.FS.Stat(f.Path)
			private := info.Mode&0o7777 == f.Permissions() && info.Mode&0o004 == 0
			if missing == nil && info.Regular() && (joined || private) && !slices.Contains(known, f.Path) {
				doubtful = append(doubtful, f.Path)
			}
		}
	}
	return ours, doubtful, err
}

// Remove removes the credentials that are provably ours, and fails while others may be left. docs are the config
// files, and dealtWith the paths that the caller has just removed or put back.
func Remove(
	ctx context.Context, g *discover.Guest, docs []config.Document, dealtWith []string,
) (files []string, failure error) {
	ours, doubtful, failure := find(ctx, g, docs)
	doubtful = slices.DeleteFunc(doubtful, func(path string) bool { return slices.Contains(dealtWith, path) })
	for _, o := range ours {
		removed, err := g.FS.RemoveAll(o.Files...)
		files, failure = append(files, removed...), cmp.Or(failure, err)
	}
	for _, o := range ours {
		// The proof stays while work is left, so that the next reset does not take this for a machine that never
		// joined.
		if len(doubtful) > 0 || failure != nil {
			_, err := g.FS.Write(o.Proof)
			failure = cmp.Or(failure, err)
			continue
		}
		removed, err := g.FS.RemoveAll(o.Proof.Path)
		files, failure = append(files, removed...), err
	}
	if failure != nil || len(doubtful) == 0 {
		return files, failure
	}
	return files, fault.New(fault.Local, "%w: %s", ErrFound, strings.Join(doubtful, ", ")).
		Next("the config renders them: remove them, or move away those that are your own, and run again")
}

// Check keeps a machine that has lost its journal from passing for one with nothing to leave.
func Check(ctx context.Context, g *discover.Guest, docs []config.Document) error {
	ours, paths, err := find(ctx, g, docs)
	for _, o := range ours {
		paths = slices.Concat(paths, slices.DeleteFunc(o.Files, g.FS.Missing), []string{o.Proof.Path})
	}
	if len(paths) == 0 {
		return err
	}
	slices.Sort(paths)
	return fault.New(fault.Local, "%w: %s", ErrFound, strings.Join(slices.Compact(paths), ", ")).
		Next("pass --state-dir if the journal is not in %s; or else remove the identity on its server, "+
			"and run `tokenjoin reset`", g.Journal.Dir)
}
