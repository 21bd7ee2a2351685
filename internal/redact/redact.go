// Package redact overwrites tokens in data of any format. It never changes a length or an offset, so a pickle
// or a JSON file stays valid without being parsed.
package redact

import (
	"bytes"
	"errors"
	"strings"
)

// mark opens what stands in a token's place. Underscores fill the rest.
const mark = "REDACTED_"

// Bounds on the search of one piece of data.
const (
	maxDepth = 6
	// maxStream is what one gzip stream may hold, and maxWork is what may be decoded and compared in all.
	maxStream = 16 << 20
	maxWork   = 128 << 20
)

// ErrNoRoom means that a token is in a gzip stream which would be longer without it.
var ErrNoRoom = errors.New("it is in a gzip stream that cannot be rewritten at the same length")

// IsMark reports whether text, with its blanks removed, is what [Scrub] leaves of a token.
func IsMark(text string) bool {
	rest, ok := strings.CutPrefix(text, mark)
	return ok && strings.Trim(rest, "_=") == ""
}

// Scrub returns data with each token that match accepts overwritten, and whether there was any. It sees
// through line wrapping, string escapes, UTF-16, base64 and gzip. With an error, the result is still valid,
// and holds fewer tokens or as many.
func Scrub(data []byte, match func(text string) bool) (clean []byte, found bool, err error) {
	s := &scrubber{match: match, work: maxWork}
	clean = bytes.Clone(data)
	s.scrub(clean, 0)
	return clean, s.found, s.err
}

// Holds reports whether [Scrub] would find a token.
func Holds(data []byte, match func(text string) bool) bool {
	s := &scrubber{match: match, work: maxWork, looking: true}
	s.scrub(data, 0)
	return s.found
}

type scrubber struct {
	match func(string) bool
	work  int
	// looking is set to stop at the first token, with nothing overwritten.
	looking bool
	found   bool
	err     error
}

// scrub works in place, and reports whether it changed anything.
func (s *scrubber) scrub(data []byte, depth int) bool {
	changed := s.plain(data)
	if depth < maxDepth {
		changed = s.streams(data, depth) || changed
		changed = s.runs(data, depth) || changed
	}
	return changed
}

func (s *scrubber) spend(work int) bool {
	s.work -= work
	return s.work >= 0
}

// gap returns the length of the line break, blank or escape for one that data starts with, or 0.
func gap(data []byte) int {
	n := 0
	for n < len(data) {
		rest := data[n:]
		switch c := rest[0]; {
		case c == ' ', c == '\n', c == '\r', c == '\t', c == 0 && n > 0:
			n++
		case c == '=' && len(rest) > 1 && (rest[1] == '\n' || rest[1] == '\r'): // quoted-printable
			n++
		case c == '\\':
			slashes := backslashes(rest)
			if slashes == len(rest) || !strings.ContainsRune("nrt \n\r", rune(rest[slashes])) {
				return n
			}
			n += slashes + 1
		default:
			return n
		}
	}
	return n
}

// backslashes counts those that data starts with. Each layer of quoting doubles them.
func backslashes(data []byte) int {
	n := 0
	for n < min(len(data), 16) && data[n] == '\\' {
		n++
	}
	return n
}

func isBase64(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '+' || c == '/'
}
