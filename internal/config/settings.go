package config

import (
	"maps"
	"reflect"
	"slices"
)

// Remote is what the sources across the network held when a join's settings were last put together. It lets
// a later run tell, without asking them, whether it has to.
type Remote struct {
	// Shaped is set when some of this join's settings came from there.
	Shaped bool `json:"shaped,omitempty"`
	// Joins are all those that had a token or settings there.
	Joins []string `json:"joins,omitempty"`
}

// settings reads a top-level key other than joins, which can only be a source's own section.
func (l *loader) settings(e entry) error {
	name := e.key.Value
	into, ok := l.schema.Settings[name]
	if !ok {
		return l.unknown(e.key, append([]string{"joins"}, slices.Sorted(maps.Keys(l.schema.Settings))...))
	}
	if err := l.decode(e.value, reflect.ValueOf(into).Elem(), name); err != nil {
		return err
	}
	if err := into.Validate(); err != nil {
		return l.errorAt(e.key, ErrInvalid, "%s: %v", name, err)
	}
	return nil
}
