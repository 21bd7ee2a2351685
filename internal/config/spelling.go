package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/render"
)

// ErrRewritten is for a value in cloud-init's rendered copy of user-data whose meaning cannot be recovered.
var ErrRewritten = errors.New("cloud-init has rewritten this value")

// Spellings maps each boolean, number and time in user-data to the ways in which it was typed. cloud-init loads
// user-data as YAML 1.1 and dumps the values, so its rendered copy has 416 for 0640, true for yes, 1.2 for 1.20
// and 60050 for 1000:50.
type Spellings map[string][]string

var (
	separators = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\[\]{},]|:(\s|$)|(^|\s)-\s`) })
	// These follow PyYAML's resolver.py, for a word with no underscores.
	integer = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[-+]?(0b[01]+|0[0-7]*|0x[0-9a-fA-F]+|[1-9]\d*(:[0-5]?\d)*)$`)
	})
	fraction = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([-+]?\d+(:[0-5]?\d)*\.\d*|\.\d+)([eE][-+]\d+)?$`)
	})
	timestamp = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(\d{4}-\d\d-\d\d)([Tt ] *\d\d?:\d\d:\d\d.*)?$`)
	})
)

// Note records the unquoted values in the text of a block. That may be a template, so it is not parsed.
func (s Spellings) Note(block string) {
	for line := range strings.Lines(block) {
		line, _, _ = strings.Cut(" "+line, " #")
		for _, word := range separators().Split(line, -1) {
			word = strings.TrimSpace(word)
			// Two spellings are enough to show that a value is ambiguous.
			if value := valueOf(word); value != "" && len(s[value]) < 2 && !slices.Contains(s[value], word) {
				s[value] = append(s[value], word)
			}
		}
	}
}

// valueOf names what YAML 1.1 makes of an unquoted word. It is empty for a string.
func valueOf(word string) string {
	switch word {
	case "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON":
		return "true"
	case "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF":
		return "false"
	}
	if word == "" || !strings.ContainsAny(word[:1], "+-.0123456789") {
		return ""
	}
	if date := timestamp().FindStringSubmatch(word); date != nil {
		return date[1]
	}
	word = strings.ReplaceAll(word, "_", "")
	whole := integer().MatchString(word)
	if !whole && !fraction().MatchString(word) {
		return ""
	}
	var value float64
	for digits := range strings.SplitSeq(strings.TrimLeft(word, "+-"), ":") {
		place, _ := strconv.ParseFloat(digits, 64)
		if n, err := strconv.ParseUint(digits, 0, 64); err == nil && whole && !strings.Contains(word, ":") {
			place = float64(n)
		}
		value = value*60 + place
	}
	if word[0] == '-' {
		value = -value
	}
	return fmt.Sprint(whole, value)
}

// respell gives each value in a rendered copy the spelling that the user gave it.
func (r reader) respell(n *yaml.Node, key string, typed Spellings, seen map[*yaml.Node]bool) error {
	if n = unalias(n); seen[n] {
		return nil
	}
	seen[n] = true
	for i, child := range n.Content {
		under := ""
		if n.Kind == yaml.MappingNode && i%2 == 1 && key != "values" && key != "read" { // whose keys are the user's
			under = n.Content[i-1].Value
		}
		if err := r.respell(child, under, typed, seen); err != nil {
			return err
		}
	}
	if strings.Contains(n.Value, "CI_MISSING_JINJA_VAR/") {
		return r.errorAt(n, ErrRewritten, "it uses a Jinja variable that is not defined").
			Next("correct it in the user-data; put tokenjoin's own {{ }} between {%% raw %%} and {%% endraw %%}")
	}
	value := valueOf(n.Value)
	if n.Style != 0 || value == "" {
		return nil
	}
	spellings := typed[value]
	if len(spellings) == 0 && key == "mode" { // a Jinja variable or an anchor supplied it
		spellings = modesBehind(n.Value)
	}
	if len(spellings) > 1 {
		return r.errorAt(n, ErrRewritten, "it could have been typed in more than one way").
			Next(`put it in quotes in the user-data, as in mode: "0640"`)
	} else if len(spellings) == 1 {
		n.Value, n.Tag = spellings[0], ""
	}
	return nil
}

// modesBehind lists the sensible modes that cloud-init would dump as number: 0640 for 416, and 640 for 640.
func modesBehind(number string) []string {
	value, _ := strconv.Atoi(number)
	return slices.DeleteFunc([]string{number, fmt.Sprintf("0%o", value)}, func(text string) bool {
		mode, err := render.ParseMode(text)
		writeOnly := mode & 0o222 &^ (mode >> 1)
		return err != nil || mode&0o400 == 0 || writeOnly != 0
	})
}
