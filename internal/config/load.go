package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Load merges documents. A later one overrides an earlier one key by key, and replaces a list whole.
func Load(schema Schema, docs ...Document) (Config, error) {
	l := loader{schema: schema}
	for _, doc := range docs {
		l.reader = reader{doc.Origin}
		roots, err := l.parse(doc.Data)
		if err != nil {
			return nil, err
		}
		left := budget{maxNodes, maxText}
		for _, root := range append(roots, doc.roots...) {
			if err := l.bound(root, 0, &left); err != nil {
				return nil, err
			}
			if err := l.root(root); err != nil {
				return nil, err
			}
		}
	}
	return l.config, checkOrder(l.config)
}

type loader struct {
	reader
	schema Schema
	config Config
}

func (l *loader) root(n *yaml.Node) error {
	top, err := l.entries(n, "the config")
	if err != nil {
		return err
	}
	for _, e := range top {
		if e.key.Value == tokenKey {
			return l.misplacedToken(e.key)
		}
		if e.key.Value != "joins" {
			if err := l.settings(e); err != nil {
				return err
			}
			continue
		}
		joins, err := l.entries(e.value, "joins")
		if err != nil {
			return err
		}
		for _, j := range joins {
			if err := l.join(j); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *loader) join(n entry) error {
	name := n.key.Value
	if err := CheckName(name); err != nil {
		return l.errorAt(n.key, ErrInvalid, "%v", err).Next("%s", fault.Of(err).Hint)
	}
	i := slices.IndexFunc(l.config, func(j Join) bool { return j.Name == name })
	if i < 0 {
		if i = len(l.config); i == MaxJoins {
			return l.errorAt(n.key, ErrLimit, "more than %d joins", MaxJoins)
		}
		l.config = append(l.config, Join{Name: name})
	}
	settings, err := l.entries(n.value, "a join")
	if err != nil {
		return err
	}
	for _, e := range settings {
		if err := l.setting(&l.config[i], e); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) setting(j *Join, e entry) error {
	key := e.key.Value
	if key == tokenKey {
		return l.misplacedToken(e.key)
	}
	if key == "source" {
		return l.source(j, e)
	}
	if newOptions, ok := l.schema.Targets[key]; ok {
		return l.section(j, e, newOptions())
	}
	common := fields(reflect.ValueOf(j).Elem())
	field, ok := common[key]
	if !ok {
		valid := slices.AppendSeq(slices.AppendSeq([]string{"source"}, maps.Keys(common)), maps.Keys(l.schema.Targets))
		slices.Sort(valid)
		return l.unknown(e.key, valid)
	}
	if err := l.decode(e.value, field, key); err != nil {
		return err
	}
	// Everything set before this key was valid, so a complaint is about this key.
	if err := j.Validate(); err != nil {
		return l.errorAt(e.value, ErrInvalid, "%v", err)
	}
	return nil
}

func (l *loader) source(j *Join, e entry) error {
	places, err := l.entries(e.value, "source")
	if err != nil {
		return err
	}
	j.Source = nil
	for _, p := range places {
		check, ok := l.schema.Sources[p.key.Value]
		if !ok {
			return l.unknown(p.key, slices.Sorted(maps.Keys(l.schema.Sources)))
		}
		if j.Source != nil {
			return l.errorAt(p.key, ErrInvalid, "source names one place; leave it out to search them all")
		}
		j.Source = &Place{Source: p.key.Value}
		if err := l.decode(p.value, reflect.ValueOf(&j.Source.Key).Elem(), p.key.Value); err != nil {
			return err
		}
		if err := check(j.Source.Key); err != nil {
			return l.errorAt(p.value, ErrInvalid, "source: %v", err)
		}
	}
	return nil
}

func (l *loader) section(j *Join, e entry, options Options) error {
	kind := e.key.Value
	if j.Target != "" && j.Target != kind {
		return l.errorAt(e.key, ErrInvalid, "a join has one target, and this one already has a %s section", j.Target)
	}
	if err := j.DecodeOptions(options); err != nil {
		return err
	}
	if err := l.decode(e.value, reflect.ValueOf(options).Elem(), kind); err != nil {
		return err
	}
	if err := options.Validate(); err != nil {
		return l.errorAt(e.key, ErrInvalid, "%s: %v", kind, err)
	}
	data, err := json.Marshal(options)
	j.Target, j.Options = kind, data
	return err
}
