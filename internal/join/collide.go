package join

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/render"
)

// ErrCollision means that the config gives one file two uses.
var ErrCollision = errors.New("two uses of one file")

// uses says what each file is used for, by its identity on disk.
type uses map[string]string

func (e *Engine) use(u uses, what string, paths ...string) {
	for _, path := range paths {
		u[e.FS.Identify(path)] = what
	}
}

func renderedPaths(spec config.Join) (paths []string) {
	for _, f := range spec.Files {
		paths = append(paths, f.Path)
	}
	return paths
}

// tokenFiles lists the files from which a join takes its token, or has taken it.
func (s *survey) tokenFiles(spec config.Join, record *journal.Record) (paths []string) {
	var places []config.Place
	if named := s.named(spec); named != nil {
		places = append(places, *named)
	}
	for _, o := range s.offers {
		if o.join == spec.Name {
			places = append(places, o.place)
		}
	}
	if record.Current != nil {
		for _, c := range record.Current.Copies {
			places = append(places, c.Place)
		}
	}
	for _, place := range places {
		if s.onDisk(place.Source) && filepath.IsAbs(place.Key) && !s.transient(place) {
			paths = append(paths, place.Key)
		}
	}
	return paths
}

// inputs are the files that this join must not write over. It may render the token of a join that comes after it.
func (t *task) inputs(others []otherJoin) uses {
	u := uses{}
	t.use(u, "tokenjoin's config", filepath.Join(config.Dir, "config.yaml"))
	for _, doc := range t.req.Config {
		t.use(u, "tokenjoin's config", doc.Origin)
	}
	t.use(u, "where the join's token comes from", t.tokenFiles(t.spec, t.record)...)
	for _, o := range others {
		if name := o.spec.Name; !slices.Contains(t.earlier(name), t.name) {
			what := fmt.Sprintf("where the token of the join %q comes from", name)
			t.use(u, what, t.withoutFlags().tokenFiles(o.spec, o.record)...)
		}
	}
	return u
}

func (e *Engine) useOwn(u uses, o otherJoin) {
	e.use(u, fmt.Sprintf("among the credentials of the join %q", o.spec.Name), e.ownFiles(o)...)
}

func (e *Engine) useRendered(u uses, o otherJoin) {
	e.use(u, fmt.Sprintf("rendered by the join %q", o.spec.Name), renderedPaths(o.spec)...)
}

// collision refuses, before the token is spent, a path that the join would write and that has another use.
func (t *task) collision(target Target, own []string, others []otherJoin) error {
	_, shares := target.(KeySharer)
	forRendered := t.inputs(others)
	forOwn := maps.Clone(forRendered)
	for _, o := range others {
		t.useRendered(forRendered, o)
		t.useRendered(forOwn, o)
		t.useOwn(forRendered, o)
		if active := o.fresh != nil || holds(o.record); active && (!shares || o.kind() != target.Kind()) {
			t.useOwn(forOwn, o)
		}
	}
	refuse := func(path, what, cure string) error {
		return fault.New(fault.Usage, "%w: the join would write %s, which is also %s", ErrCollision, path, what).
			Next("%s; the token is unspent", cure)
	}
	for _, path := range renderedPaths(t.spec) {
		if what := forRendered[t.FS.Identify(path)]; what != "" {
			return refuse(path, what, "choose another path under `files`")
		}
		t.use(forRendered, "rendered as "+path, path)
	}
	for _, path := range own {
		if what := forOwn[t.FS.Identify(path)]; what != "" {
			return refuse(path, what, "give the join a folder of its own with `out`, or move the other file")
		}
	}
	return nil
}

// toRender is `files:` for a machine that has joined, which a collision must not keep from renewing. It leaves
// out each path that has another use, with a note. Of two joins that render one path, the later one keeps it.
func (t *task) toRender() (files []render.File, notes []string) {
	if len(t.spec.Files) == 0 {
		return nil, nil
	}
	others := t.others()
	taken, consumed := t.inputs(others), uses{}
	for _, o := range others {
		if o.record.Current == nil {
			continue
		}
		if t.useOwn(taken, o); t.runsBefore(t.name, o.spec.Name) {
			t.useRendered(taken, o)
		}
		t.use(consumed, "spent", t.withoutFlags().tokenFiles(o.spec, o.record)...)
	}
	current := t.record.Current
	for _, f := range slices.Backward(t.spec.Files) {
		id := t.FS.Identify(f.Path)
		rendered := !current.Todo.Render && current.Rendered[f.Path].Recipe == recipe(f)
		switch {
		case taken[id] != "":
			notes = append(notes, f.Path+" is not rendered, since it is also "+taken[id]+"; choose another path")
		case consumed[id] != "" && rendered && t.FS.Missing(f.Path):
			// It was the token of a later join, which has spent and erased it.
		default:
			files, taken[id] = append(files, f), "rendered as "+f.Path
		}
	}
	slices.Reverse(files)
	return files, notes
}

// runsBefore orders any two joins: as a full run would, and those that the config lacks by name.
func (s *survey) runsBefore(a, b string) bool {
	all := *s
	all.names = nil
	for _, j := range s.config {
		all.names = append(all.names, j.Name)
	}
	order := append(all.ordered(), min(a, b), max(a, b))
	return slices.Index(order, a) < slices.Index(order, b)
}
