package config

import (
	"errors"
	"slices"

	"gopkg.in/yaml.v3"
)

// Mistake is something wrong in the config, and the joins whose settings it may have left incomplete.
type Mistake struct {
	Err error
	// joins is empty if it may be any.
	joins []string
	// texts are the values that were not understood. They may be secrets.
	texts []string
}

// Concerns reports whether the named join's settings may be incomplete.
func (m Mistake) Concerns(join string) bool {
	return len(m.joins) == 0 || slices.Contains(m.joins, join)
}

// Mentions reports whether what was not understood has a value, as a mistyped `source` has the place of a token.
func (m Mistake) Mentions(value string) bool { return slices.Contains(m.texts, value) }

// Mistakes are all that is wrong in a config.
type Mistakes []Mistake

// loadError is the error of [Load]. It reads as the first mistake.
type loadError struct{ all Mistakes }

func (e *loadError) Error() string { return e.all[0].Err.Error() }

func (e *loadError) Unwrap() error { return e.all[0].Err }

// MistakesIn returns those of an error from [Load].
func MistakesIn(err error) Mistakes {
	if e, ok := errors.AsType[*loadError](err); ok {
		return e.all
	}
	return nil
}

// Err returns nil if there are none.
func (all Mistakes) Err() error {
	if len(all) == 0 {
		return nil
	}
	return &loadError{all}
}

// General reports whether one of them is outside any join, so that nothing is known to be complete.
func (all Mistakes) General() bool {
	return slices.ContainsFunc(all, func(m Mistake) bool { return len(m.joins) == 0 })
}

// Check returns the mistakes that were found when the document was read from its source.
func (d Document) Check() error { return d.mistakes.Err() }

// Unreadable stands for a document that could not be read, and may have had settings for any join.
func Unreadable(origin string, err error) Document {
	return Document{Origin: origin, mistakes: Mistakes{{Err: err}}}
}

// texts lists the values in a tree that is within bounds.
func texts(n *yaml.Node) (all []string) {
	if n = unalias(n); n.Kind == yaml.ScalarNode {
		return []string{n.Value}
	}
	for _, child := range n.Content {
		all = append(all, texts(child)...)
	}
	return all
}
