package edit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// insertions returns the texts, best first, that have value under the missing keys below the last entry found.
func (d *document) insertions(found []entry, missing []string, value string) []string {
	last := entry{value: d.root}
	if len(found) > 0 {
		last = found[len(found)-1]
	}
	switch n := last.value; {
	case isFlow(n):
		at, pair := d.past(d.start(n), "{"), flow(missing, value)
		if pair = pair[1 : len(pair)-1]; len(n.Content) > 0 {
			pair += ", "
		}
		return []string{d.splice(at, at, pair)}
	case last.key == nil:
		return d.atTopLevel(missing, value)
	case len(missing) == 0, isNull(n) && (n.Value != "" || isFlow(last.parent)):
		from, to := d.valueSpan(last)
		if value = flow(missing, value); from == to {
			value = " " + value
		}
		return []string{d.splice(from, to, value)}
	}
	margin := last.key.Column - 1 + len(indent)
	if len(last.value.Content) > 0 {
		margin = last.value.Content[0].Column - 1
	}
	at := d.lineEnd(d.start(last.key))
	eol := cmp.Or(newline.FindString(d.text[at:]), d.newline()) // a file may mix its line ends
	return []string{d.splice(at, at, eol+d.block(found, missing, value, margin))}
}

// atTopLevel prefers the end of the text. That will not do after "...", or after a block scalar that has no
// final line break and would gain one.
func (d *document) atTopLevel(path []string, value string) []string {
	margin, first := 0, len(d.text)
	if len(d.root.Content) > 0 {
		key := d.root.Content[0]
		margin, first = key.Column-1, d.lines[key.Line-1]
	}
	block := d.block(nil, path, value, margin)
	if !strings.HasSuffix(d.text, "\n") && !strings.HasSuffix(d.text, "\r") {
		return []string{d.text + d.newline() + block, d.splice(first, first, block+d.newline())}
	}
	return []string{d.text + block + d.newline(), d.splice(first, first, block+d.newline())}
}

// block returns indented lines for the keys that are missing below those found, with no final line break.
func (d *document) block(found []entry, missing []string, value string, margin int) string {
	const nameDepth = 2
	lines := make([]string, len(missing))
	for i, key := range missing {
		if len(found)+i == nameDepth {
			key = quote.YAML(key) // a join may be called no, or 007
		}
		lines[i] = strings.Repeat(" ", margin) + strings.Repeat(indent, i) + key + ":"
	}
	return strings.Join(lines, d.newline()) + " " + value
}

// flow nests value under keys as JSON does, so that a cloud-config written as JSON stays JSON.
func flow(keys []string, value string) string {
	for _, key := range slices.Backward(keys) {
		value = "{" + quote.YAML(key) + ": " + value + "}"
	}
	return value
}

// without returns the text less an entry whose value is a scalar or empty, and less its line if that is all.
func (d *document) without(e entry) string {
	from := d.start(e.key)
	_, to := d.valueSpan(e)
	if isFlow(e.parent) {
		if after := comma.FindString(d.text[to:]); after != "" {
			return d.splice(from, to+len(after), "")
		}
		return strings.TrimSuffix(strings.TrimRight(d.text[:from], " "), ",") + d.text[to:]
	}
	end := d.lineEnd(to)
	if comment := strings.TrimLeft(d.text[to:end], " \t"); comment != "" {
		return d.splice(from, end, comment)
	}
	before := d.text[:d.lines[e.key.Line-1]]
	if end == len(d.text) {
		return strings.TrimSuffix(strings.TrimSuffix(before, "\n"), "\r")
	}
	return before + d.text[end+len(newline.FindString(d.text[end:])):]
}
