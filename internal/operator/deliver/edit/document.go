package edit

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

const bom = "\ufeff"

var (
	// lineBreak matches all that the YAML parser counts as the end of a line.
	lineBreak = regexp.MustCompile(`\r\n|[\n\r\x{85}\x{2028}\x{2029}]`)
	newline   = regexp.MustCompile(`\r\n|\n|\r`)
	quoted    = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'`)
	errorLine = regexp.MustCompile(`^yaml: (line \d+)`)
)

// document is YAML text, and where its nodes are in that text.
type document struct {
	text string
	// root is an empty node if the text has only comments.
	root *yaml.Node
	// lines holds the offset at which each line starts.
	lines []int
}

// entry is a key and its value in the mapping parent.
type entry struct{ parent, key, value *yaml.Node }

func parse(text string) (*document, error) {
	body := strings.TrimPrefix(text, bom)
	d := &document{text: text, root: new(yaml.Node), lines: []int{len(text) - len(body)}}
	for _, at := range lineBreak.FindAllStringIndex(text, -1) {
		d.lines = append(d.lines, at[1])
	}
	decoder := yaml.NewDecoder(strings.NewReader(body))
	for first := true; ; first = false {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return d, nil
		case err != nil:
			where := "" // the rest of the parser's message may quote a secret
			if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
				where = " near " + match[1]
			}
			return nil, refuse("it is not valid YAML"+where, "correct it (indent with spaces, never tabs)")
		case !first:
			return nil, refuse("it has several YAML documents, which cloud-init rejects", "remove the --- between them")
		}
		d.root = doc.Content[0]
	}
}

func refuse(cause, cure string) error {
	return fault.New(fault.Usage, "%w: %s", ErrUnmergeable, cause).
		Next("%s, or give %s another name and combine the two with `cloud-init devel make-mime`", cure, setting.File)
}

func isNull(n *yaml.Node) bool { return n.IsZero() || n.ShortTag() == "!!null" }

func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

func isEmpty(n *yaml.Node) bool {
	return isNull(n) || n.Kind == yaml.MappingNode && len(n.Content) == 0
}

// follow returns the entries along path, as far as they exist. It follows no alias.
func (d *document) follow(path []string) (found []entry) {
	for n := d.root; len(found) < len(path) && n.Kind == yaml.MappingNode; n = found[len(found)-1].value {
		depth := len(found)
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Value == path[depth] {
				found = append(found[:depth], entry{n, pair[0], pair[1]})
			}
		}
		if len(found) == depth {
			break
		}
	}
	return found
}

// start returns the offset of a node, or of the anchor or tag before it.
func (d *document) start(n *yaml.Node) int {
	if n.Line > len(d.lines) {
		return len(d.text)
	}
	at := d.lines[n.Line-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRuneInString(d.text[at:])
		at += size
	}
	return at
}

// past returns the offset that follows the next occurrence of text.
func (d *document) past(at int, text string) int {
	if i := strings.Index(d.text[at:], text); i >= 0 {
		return at + i + len(text)
	}
	return at
}

// end returns the offset that follows a scalar or an empty mapping.
func (d *document) end(n *yaml.Node) int {
	at := d.start(n)
	switch {
	case n.Kind == yaml.MappingNode:
		return d.past(at, "}")
	case n.Style&(yaml.DoubleQuotedStyle|yaml.SingleQuotedStyle) != 0:
		if match := quoted.FindStringIndex(d.text[at:]); match != nil {
			return at + match[1]
		}
	}
	for word := range strings.FieldsSeq(n.Value) {
		at = d.past(at, word)
	}
	return at
}

// valueSpan returns where an entry's value starts and ends. Both follow the colon if no value is written.
func (d *document) valueSpan(e entry) (from, to int) {
	if isNull(e.value) && e.value.Value == "" {
		from = d.past(d.end(e.key), ":")
		return from, from
	}
	return d.start(e.value), d.end(e.value)
}

// lineEnd returns the offset of the line break that follows at.
func (d *document) lineEnd(at int) int {
	if i := strings.IndexAny(d.text[at:], "\r\n"); i >= 0 {
		return at + i
	}
	return len(d.text)
}

func (d *document) newline() string {
	if found := newline.FindString(d.text); found != "" {
		return found
	}
	return "\n"
}

func (d *document) splice(from, to int, text string) string {
	return d.text[:from] + text + d.text[to:]
}

// outline describes all that n says, except for the value at path and the keys that lead only there.
func outline(n *yaml.Node, path []string) string {
	var out strings.Builder
	if n.Kind != yaml.MappingNode && !isNull(n) {
		describe(&out, n)
		return out.String()
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Value != path[0] {
			describe(&out, pair[0], pair[1])
		} else if len(path) > 1 {
			out.WriteString(outline(pair[1], path[1:]))
		}
	}
	if out.Len() == 0 {
		return ""
	}
	return "{" + out.String() + "}"
}

func describe(out *strings.Builder, nodes ...*yaml.Node) {
	for _, n := range nodes {
		fmt.Fprintf(out, "(%d %d %q %q %q", n.Kind, n.Style, n.Tag, n.Anchor, n.Value)
		describe(out, n.Content...)
		out.WriteString(")")
	}
}

// edited parses text, and returns nil unless it differs from d at path alone.
func (d *document) edited(text string, path []string) *document {
	next, err := parse(text)
	if err != nil || outline(next.root, path) != outline(d.root, path) {
		return nil
	}
	return next
}

// aliased reports whether an alias in n stands for target.
func aliased(n, target *yaml.Node) bool {
	return n.Alias == target || slices.ContainsFunc(n.Content, func(c *yaml.Node) bool { return aliased(c, target) })
}
