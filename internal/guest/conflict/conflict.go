// Package conflict finds the files to which the config gives two uses, such as a path that two joins render.
package conflict

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/render"
)

// ErrCollision means that the config gives one file two uses.
var ErrCollision = errors.New("two uses of one file")

type purpose int

const (
	configFile purpose = iota
	tokenFile
	credential
	rendered
)

// use is one thing that a file is for.
type use struct {
	purpose purpose
	join    *discover.Join
	// of is the credential that the file belongs to.
	of journal.Type
}

func (u use) String() string {
	switch u.purpose {
	case configFile:
		return "tokenjoin's config"
	case tokenFile:
		return fmt.Sprintf("where the token of the join %q comes from", u.join.Name)
	case credential:
		return fmt.Sprintf("among the %s credentials of the join %q", u.of.Kind, u.join.Name)
	}
	return fmt.Sprintf("rendered by the join %q", u.join.Name)
}

// Index knows what every join uses each file for.
type Index struct {
	inv *discover.Inventory
	// uses is by a file's identity on disk, and in the order of the joins. It is filled when first needed.
	uses map[string][]use
}

// NewIndex returns the index for an inventory.
func NewIndex(inv *discover.Inventory) *Index { return &Index{inv: inv} }

func (x *Index) lookup(ctx context.Context, path string) []use {
	if x.uses == nil {
		x.fill(ctx)
	}
	return x.uses[x.inv.FS.Identify(path)]
}

func (x *Index) fill(ctx context.Context) {
	x.uses = map[string][]use{}
	add := func(u use, paths ...string) {
		for _, path := range paths {
			id := x.inv.FS.Identify(path)
			x.uses[id] = append(x.uses[id], u)
		}
	}
	add(use{purpose: configFile}, filepath.Join(config.Dir, "config.yaml"))
	for _, doc := range x.inv.Request.Config {
		add(use{purpose: configFile}, doc.Origin)
	}
	for _, j := range x.inv.All(ctx) {
		add(use{purpose: tokenFile, join: j}, j.TokenFiles()...)
		var types []journal.Type
		for _, e := range j.Record.Active {
			types = append(types, e.Type)
		}
		if !slices.Contains(types, j.Type()) {
			types = append(types, j.Type())
		}
		for _, t := range types {
			settings := j.SettingsFor(t)
			add(use{credential, j, t}, ownFiles(j, t, settings)...)
			for _, f := range settings.Files {
				add(use{rendered, j, t}, f.Path)
			}
		}
	}
}

// ownFiles lists the files that a join has written for its target, or would write.
func ownFiles(j *discover.Join, t journal.Type, settings config.Join) []string {
	if e := j.Record.ActiveOf(t); e != nil && len(e.Files) > 0 && e.Settings.Out == settings.Out {
		return e.Files
	}
	if target, err := j.Inventory.Targets.Find(t.Kind); err == nil {
		return target.Plan(settings).Files
	}
	return nil
}

// rivals lists the uses of a path by anything but the given credential. A join may render the token of one that
// comes after it.
func (x *Index) rivals(ctx context.Context, j *discover.Join, t journal.Type, path string) []use {
	return slices.DeleteFunc(slices.Clone(x.lookup(ctx, path)), func(u use) bool {
		if u.purpose == tokenFile {
			return slices.Contains(x.inv.Config.Before(u.join.Name), j.Name)
		}
		// Until it has a token, a join is indexed under a type that says little.
		return u.purpose != configFile && u.join.Name == j.Name && (u.of == t || j.Record.ActiveOf(u.of) == nil)
	})
}

// CheckOwn refuses a rendered file in the place of one of the target's own, or among the journal's.
func (x *Index) CheckOwn(files []render.File, own []string) error {
	fs := x.inv.FS
	for _, f := range files {
		id := fs.Identify(f.Path)
		is := func(path string) bool { return fs.Identify(path) == id }
		if slices.ContainsFunc(own, is) || is(filepath.Join(x.inv.Journal.Dir, filepath.Base(f.Path))) {
			return fault.New(fault.Usage, "files: %s is among the files that the join writes itself", f.Path).
				Next("choose another path")
		}
	}
	return nil
}

// Check refuses, before the token is spent, a path that a credential would be written to and that has another use.
// own are the target's files.
func (x *Index) Check(ctx context.Context, j *discover.Join, t journal.Type, own []string) error {
	refuse := func(path string, u use, cure string) error {
		if u.join != nil && u.join.Name == j.Name && u.of != t && u.purpose != tokenFile {
			cure = fmt.Sprintf(
				"give this token a join of its own, or first end the %s credentials with `tokenjoin leave %s`",
				u.of.Kind, j.Name)
		}
		return fault.New(fault.Usage, "%w: the join would write %s, which is also %v", ErrCollision, path, u).
			Next("%s; the token is unspent", cure)
	}
	settings, seen := j.SettingsFor(t), map[string]bool{}
	for _, f := range settings.Files {
		rivals, id := x.rivals(ctx, j, t, f.Path), x.inv.FS.Identify(f.Path)
		if seen[id] {
			rivals = append(rivals, use{rendered, j, t})
		}
		if seen[id] = true; len(rivals) > 0 {
			return refuse(f.Path, rivals[0], "choose another path under `files`")
		}
	}
	target, err := x.inv.Targets.Find(t.Kind)
	if err != nil {
		return err
	}
	shares := target.Plan(settings).SharesKey
	for _, path := range own {
		for _, u := range x.rivals(ctx, j, t, path) {
			idle := u.purpose == credential && u.join.Fresh == nil && !u.join.Record.Holds()
			if shared := u.purpose == credential && shares && u.of.Kind == t.Kind; !idle && !shared {
				return refuse(path, u, "give the join a folder of its own with `out`, or move the other file")
			}
		}
	}
	return nil
}

// Renderable is `files:` for a credential that the machine has, which a collision must not keep from being renewed.
// It leaves out each path that has another use, with a note. Of two joins that render one path, the later keeps it.
func (x *Index) Renderable(
	ctx context.Context, j *discover.Join, e *journal.Entry,
) (files []render.File, notes []string) {
	seen := map[string]bool{}
	for _, f := range slices.Backward(j.SettingsFor(e.Type).Files) {
		id, all := x.inv.FS.Identify(f.Path), x.lookup(ctx, f.Path)
		own := slices.IndexFunc(all, func(u use) bool {
			return u.purpose == rendered && u.join.Name == j.Name && u.of == e.Type
		})
		rivals := slices.DeleteFunc(x.rivals(ctx, j, e.Type, f.Path), func(u use) bool {
			written := u.purpose == credential || u.purpose == rendered
			return written && !u.join.Record.Granted() || u.purpose == rendered && slices.Index(all, u) < own
		})
		if seen[id] {
			rivals = append(rivals, use{rendered, j, e.Type})
		}
		// A later join has spent and erased it.
		consumed := !e.Todo.Render && j.Record.Rendered[f.Path].Recipe == f.Recipe() && x.inv.FS.Missing(f.Path) &&
			slices.ContainsFunc(all, func(u use) bool { return u.purpose == tokenFile && u.join.Record.Granted() })
		if len(rivals) > 0 {
			notes = append(notes,
				fmt.Sprintf("%s is not rendered, since it is also %v; choose another path", f.Path, rivals[0]))
		} else if !consumed {
			files, seen[id] = append(files, f), true
		}
	}
	slices.Reverse(files)
	return files, notes
}

// NotYetWritten explains a failure of `check` over a file that an earlier join is going to write. It returns "" for
// any other failure.
func (x *Index) NotYetWritten(ctx context.Context, j *discover.Join, failure error) string {
	before := x.inv.Config.Before(j.Name)
	if failure == nil || len(before) == 0 || errors.Is(failure, ErrCollision) {
		return ""
	}
	for _, other := range x.inv.All(ctx) {
		if !slices.Contains(before, other.Name) {
			continue
		}
		var paths []string
		settings := other.SettingsFor(other.Type())
		for _, f := range settings.Files {
			paths = append(paths, f.Path)
		}
		if !other.Record.Working() {
			paths = append(paths, ownFiles(other, other.Type(), settings)...)
		}
		for _, path := range paths {
			if mentions(failure.Error(), path) && x.inv.FS.Missing(path) {
				return fmt.Sprintf("not checked in full: it needs %s, which the join %q writes first", path, other.Name)
			}
		}
	}
	return ""
}

// mentions reports whether a message names a path, and not just a longer one that begins with it.
func mentions(message, path string) bool {
	_, rest, found := strings.Cut(message, path)
	return found && (rest == "" || strings.ContainsAny(rest[:1], ` :;,"`))
}
