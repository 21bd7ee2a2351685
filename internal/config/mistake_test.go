package config_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

func concerned(err error) (names []string) {
	for _, name := range []string{"a", "b", "c"} {
		if slices.ContainsFunc(config.MistakesIn(err), func(m config.Mistake) bool { return m.Concerns(name) }) {
			names = append(names, name)
		}
	}
	return names
}

func TestAMistakeConcernsTheJoinsThatMayLackSettings(t *testing.T) {
	for text, want := range map[string]string{
		"joins: {a: {ot: /x}}":                                "a",
		"joins: {a: {out: [/x]}, b: {out: x}}":                "a b",
		"joins: {a: {lxd: {port: many}}}":                     "a",
		"joins: {a: {out: /x, out: /y}}":                      "a",
		"joins: {a: {token: x}}":                              "a",
		"joins: {a: {files: [{path: /x, template: '{{.x'}]}}": "a",
		"joins: {a: {after: [z]}, b: {after: [a]}}":           "a",
		"joins: {a: {after: [a]}}":                            "a",
		"joins: {a: {after: [b]}, b: {after: [a]}}":           "a b",
		"joins: {a: {}, b: 1}":                                "b",
		"joins: {a: {}, out: /x}":                             "a",
		"joins: {a: {}, lxd: {remote: r}}":                    "a",
		"joins: {a: {b: {out: /x}}}":                          "a b",
		"joins: {a: {}, 'b ': {}}":                            "a b c",
		"joins: {a: {}, a: {}}":                               "a b c",
		"jions: {a: {}}":                                      "a b c",
		"joins: {a: {":                                        "a b c",
	} {
		joins, err := load(text, "joins: {c: {out: /c}}")
		if got := strings.Join(concerned(err), " "); got != want || !fault.Is(err, fault.Usage) ||
			!strings.Contains(err.Error(), "line 1") {
			t.Errorf("%s: concerns %q, want %q: %v", text, got, want, err)
		}
		if c, _ := joins.Find("c"); c.Out != "/c" {
			t.Errorf("%s: the next document gave %+v", text, c)
		}
		for _, j := range joins {
			if j.Validate() != nil || slices.Contains(joins.Before(j.Name), j.Name) {
				t.Errorf("%s: kept %+v", text, j)
			}
		}
	}
}

func TestAMistakeInABlockLeavesTheOtherTokens(t *testing.T) {
	for _, wrong := range []string{"{token: [x]}", "{token: x, token: y}", "x"} {
		text := "joins: {a: " + wrong + ", b: {token: y}}"
		block, err := config.ReadBlock(config.Document{Origin: "user-data", Data: []byte(text)})
		if err != nil || len(block.Tokens) != 1 || block.Tokens[0].Join != "b" {
			t.Fatalf("%s: %v, %v", text, block, err)
		}
		_, err = config.Load(config.Schema{}, block.Config)
		if !errors.Is(err, config.ErrInvalid) || !slices.Equal(concerned(err), []string{"a"}) {
			t.Errorf("%s: concerns %v: %v", text, concerned(err), err)
		}
	}
}
