package join

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// otherJoin is another join of this machine, whether or not this run is about it.
type otherJoin struct {
	spec       config.Join
	configured bool
	record     *journal.Record
	// found is filled in only by withTokens.
	found
}

// kind is the join's target, or "" while nothing tells.
func (o otherJoin) kind() string {
	if o.fresh != nil {
		return o.fresh.Kind
	} else if last := latest(o.record); last != nil {
		return last.Kind
	}
	return o.spec.Target
}

// records loads every record. One that cannot be read is its own join's problem.
func (e *Engine) records() map[string]*journal.Record {
	records := map[string]*journal.Record{}
	names, _ := e.Journal.Names()
	for _, name := range names {
		if record, err := e.Journal.Load(name); err == nil {
			records[name] = record
		}
	}
	return records
}

func (t *task) otherRecords() map[string]*journal.Record {
	records := t.records()
	delete(records, t.name)
	return records
}

// withoutFlags is the survey as a join sees it that the command's flags are not for.
func (s *survey) withoutFlags() *survey {
	plain := *s
	plain.req.Token, plain.req.Out, plain.req.Addresses = nil, "", nil
	return &plain
}

// others lists the other joins that are configured, recorded or offered a token.
func (t *task) others() []otherJoin {
	records := t.otherRecords()
	names := slices.Collect(maps.Keys(records))
	for _, j := range t.config {
		names = append(names, j.Name)
	}
	for _, o := range t.survey.offers {
		names = append(names, o.join)
	}
	slices.Sort(names)
	var others []otherJoin
	for _, name := range slices.Compact(names) {
		if name != t.name {
			record := cmp.Or(records[name], &journal.Record{})
			_, configured := t.config.Find(name)
			spec := t.withoutFlags().spec(name, record)
			others = append(others, otherJoin{spec: spec, configured: configured, record: record})
		}
	}
	return others
}

// withTokens is others, with what the sources hold for each. It does not read a pipe that is another join's.
func (t *task) withTokens(ctx context.Context) []otherJoin {
	others := t.others()
	for i, o := range others {
		if o.spec.Source == nil || !t.transient(*o.spec.Source) {
			others[i].found = t.withoutFlags().find(ctx, o.spec, o.record)
		}
	}
	return others
}

// earlier lists the joins that the named one comes after, directly or not.
func (s *survey) earlier(name string) []string {
	spec, _ := s.config.Find(name)
	names := slices.Clone(spec.After)
	for i := 0; i < len(names); i++ {
		spec, _ = s.config.Find(names[i])
		for _, next := range spec.After {
			if !slices.Contains(names, next) {
				names = append(names, next)
			}
		}
	}
	return names
}

// ownFiles lists the files that another join has written for its target, or would write.
func (e *Engine) ownFiles(o otherJoin) []string {
	if current := o.record.Current; current != nil && len(current.Files) > 0 && current.Spec.Out == o.spec.Out {
		return current.Files
	}
	target, _ := e.target(o.kind())
	if locator, ok := target.(Locator); ok {
		return locator.OwnFiles(o.spec)
	}
	return nil
}

// warnOnce keeps a run that tries again and again from repeating itself.
func (t *task) warnOnce(text string) {
	if _, said := t.warned.LoadOrStore(text, true); !said {
		t.log.Warn(text)
	}
}
