//go:build lab

package compat_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// freeText names the fields whose wording may change. They must still be there, with the same type.
var freeText = []string{"message", "hint", "notes", "reason", "what", "action", "version", "go"}

// random matches what differs from one trial to the next: secrets, accessors, fingerprints and other ids.
var random = regexp.MustCompile(`[\w-]{24,}|\b[0-9a-f]{8,}\b`)

// differences lists what a program that relied on want would miss in got. An object may gain fields. Times may be
// apart by as long as the trials took. Random values may differ, but must stay and change at the same moments.
func differences(want, got []observation, elapsed time.Duration) []string {
	c := comparison{slack: elapsed + 2*time.Second, forward: map[string]string{}, backward: map[string]string{}}
	for i, w := range want {
		if i >= len(got) || got[i].label != w.label {
			return append(c.found, fmt.Sprintf("step %d, %s, did not take place", i+1, w.label))
		}
		c.values(fmt.Sprintf("step %d, %s: ", i+1, w.label), w.value, got[i].value)
	}
	return c.found
}

type comparison struct {
	slack             time.Duration
	forward, backward map[string]string // the random values that have stood in the same place
	found             []string
}

func (c *comparison) differ(path string, want, got any) {
	c.found = append(c.found, fmt.Sprintf("%s was %s, and is %s", path, asJSON(want), asJSON(got)))
}

func asJSON(value any) string {
	encoded, _ := json.Marshal(value) // The value was decoded from JSON.
	return string(encoded)
}

func (c *comparison) values(path string, want, got any) {
	if reflect.TypeOf(want) != reflect.TypeOf(got) {
		c.differ(path, want, got)
		return
	}
	switch want := want.(type) {
	case map[string]any:
		c.objects(path, want, got.(map[string]any))
	case []any:
		c.lists(path, want, got.([]any))
	case string:
		if !c.sameText(want, got.(string)) {
			c.differ(path, want, got)
		}
	default:
		if want != got {
			c.differ(path, want, got)
		}
	}
}

func (c *comparison) objects(path string, want, got map[string]any) {
	for _, key := range slices.Sorted(maps.Keys(want)) {
		value, present := got[key]
		switch {
		case !present:
			c.found = append(c.found, fmt.Sprintf("%s.%s was %s, and is gone", path, key, asJSON(want[key])))
		case !slices.Contains(freeText, key) || reflect.TypeOf(value) != reflect.TypeOf(want[key]):
			c.values(path+"."+key, want[key], value)
		}
	}
}

func (c *comparison) lists(path string, want, got []any) {
	if len(want) != len(got) {
		c.differ(path, want, got)
		return
	}
	for i := range want {
		c.values(fmt.Sprintf("%s[%d]", path, i), want[i], got[i])
	}
}

func (c *comparison) sameText(want, got string) bool {
	if wanted, err := time.Parse(time.RFC3339, want); err == nil {
		given, err := time.Parse(time.RFC3339, got)
		return err == nil && given.Sub(wanted).Abs() <= c.slack
	}
	if !slices.Equal(random.Split(want, -1), random.Split(got, -1)) {
		return false
	}
	given := random.FindAllString(got, -1)
	for i, wanted := range random.FindAllString(want, -1) {
		if c.forward[wanted] == "" && c.backward[given[i]] == "" {
			c.forward[wanted], c.backward[given[i]] = given[i], wanted
		}
		if c.forward[wanted] != given[i] {
			return false
		}
	}
	return true
}

func TestDifferences(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, want, got string
		differences     int
	}{
		{"a new field", `{"a": 1}`, `{"a": 1, "b": 2}`, 0},
		{"other words", `{"hint": "wait"}`, `{"hint": "try later"}`, 0},
		{"other ids", `["id 00000001", "00000001"]`, `["id 00000002", "00000002"]`, 0},
		{"a moment later", `"2030-01-01T00:00:00Z"`, `"2030-01-01T00:00:30Z"`, 0},
		{"a renamed field", `{"a": {"b": null}}`, `{"a": {"c": null}}`, 1},
		{"another type", `{"a": 1, "notes": ["x"]}`, `{"a": "1", "notes": "x"}`, 2},
		{"another value", `[true, 4, "joined"]`, `[false, 5, "ready"]`, 3},
		{"a longer list", `[1]`, `[1, 2]`, 1},
		{"null for an empty list", `[]`, `null`, 1},
		{"an hour later", `"2030-01-01T00:00:00Z"`, `"2030-01-01T01:00:00Z"`, 1},
		{"other text around an id", `"-id 00000001"`, `"-accessor 00000001"`, 1},
		{"an id that should stay", `["00000001", "00000001"]`, `["00000002", "00000003"]`, 1},
		{"an id that should change", `["00000001", "00000002"]`, `["00000003", "00000003"]`, 1},
	} {
		want, got := make([]observation, 1), make([]observation, 1)
		lab.Must(t, json.Unmarshal([]byte(c.want), &want[0].value))
		lab.Must(t, json.Unmarshal([]byte(c.got), &got[0].value))
		if found := differences(want, got, time.Minute); len(found) != c.differences {
			t.Errorf("%s: want %d differences, got %q", c.name, c.differences, found)
		}
	}
}
