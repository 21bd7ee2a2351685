package manual

import (
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Example is a block of code. An indented one counts as sh.
type Example struct {
	Page, Language, Text string
}

// Examples returns those of every page.
func Examples(t lab.T) (all []Example) {
	t.Helper()
	for _, page := range Pages(t) {
		all = append(all, page.Examples...)
	}
	return all
}

// String is the name by which a test asks for the example.
func (e Example) String() string { return e.Page + ": " + strings.Join(strings.Fields(e.Text), " ") }

// Find returns the example with that name, or else the only one whose name starts so.
func Find(t lab.T, examples []Example, name string) Example {
	t.Helper()
	var found []Example
	for _, e := range examples {
		if e.String() == name {
			return e
		}
		if strings.HasPrefix(e.String(), name) {
			found = append(found, e)
		}
	}
	if len(found) != 1 {
		t.Fatalf("want one example that starts %q, found %q", name, found)
	}
	return found[0]
}

// Unclaimed returns the examples that none of the names finds.
func Unclaimed(t lab.T, examples []Example, names []string) []Example {
	t.Helper()
	left := slices.Clone(examples)
	for _, name := range names {
		claimed := Find(t, examples, name)
		left = slices.DeleteFunc(left, func(e Example) bool { return e == claimed })
	}
	return left
}
