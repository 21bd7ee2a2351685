package redact

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strconv"
)

const (
	// opening is how much of a token tells it from other text.
	opening  = 24
	maxToken = 64 << 10
	// A line this long is taken for part of a wrapped block, and a shorter one for a word.
	blockLine = 16
	maxWords  = 16
	// maxTail is how many bytes after a token may pass for part of it, as a pickle's opcodes can.
	maxTail = 4
)

// letter returns the token character that data starts with and how many bytes spell it, or 0 and 0.
func letter(data []byte) (c byte, size int) {
	if len(data) == 0 {
		return 0, 0
	}
	c, size = data[0], 1
	if n := backslashes(data); n > 0 {
		switch rest := data[n:]; {
		case bytes.HasPrefix(rest, []byte("/")):
			c, size = '/', n+1
		case bytes.HasPrefix(rest, []byte("u00")) && len(rest) >= 5:
			code, _ := strconv.ParseUint(string(rest[3:5]), 16, 8)
			c, size = byte(code), n+5
		}
	}
	if isBase64(c) || c == '-' || c == '_' || c == '.' {
		return c, size
	}
	return 0, 0
}

// candidate is text that may be a token, with more text after it.
type candidate struct {
	text []byte
	// spans says which bytes spell each character, and breaks says after how many each line ends.
	spans  [][2]int
	breaks []int
}

// gather reads up to limit characters from data.
func (c *candidate) gather(data []byte, limit int) {
	c.text, c.spans, c.breaks = c.text[:0], c.spans[:0], c.breaks[:0]
	for at, words := 0, 0; ; {
		start := len(c.text)
		for len(c.text) < limit {
			char, size := letter(data[at:])
			if size == 0 {
				break
			}
			c.text, c.spans = append(c.text, char), append(c.spans, [2]int{at, at + size})
			if at += size; at < len(data) && data[at] == 0 { // UTF-16
				at++
			}
		}
		if len(c.text) == start {
			return
		}
		c.breaks = append(c.breaks, len(c.text))
		if len(c.text)-start < blockLine {
			words++
		}
		skip := gap(data[at:])
		if at += skip; skip == 0 || words > maxWords {
			return
		}
	}
}

// opensToken reports whether text starts as a ticket, a Vault token, or base64 of a JSON object does.
func opensToken(text []byte) bool {
	if len(text) < opening {
		return false
	}
	if bytes.HasPrefix(text, []byte("tj1.")) || bytes.HasPrefix(text, []byte("hvs.")) {
		return true
	}
	var start [9]byte
	_, err := base64.RawStdEncoding.Decode(start[:], text[:12])
	return err == nil && start[0] == '{' && !slices.ContainsFunc(start[:], func(c byte) bool {
		return c < '\t' || c > '~'
	})
}

// mayOpen is a quick look at two bytes, which spares most of the data a closer one.
func mayOpen(first, second byte) bool {
	split := second == 0 || second == '='
	return first == 'e' && (second == 'y' || split) || first == 't' && (second == 'j' || split) ||
		first == 'h' && (second == 'v' || split)
}

// plain overwrites the tokens that stand in data as text.
func (s *scrubber) plain(data []byte) (changed bool) {
	var c candidate
	second := [256]bool{'y': true, 'j': true, 'v': true, '=': true, 0: true}
	for i := 0; i+opening <= len(data); i++ {
		if !second[data[i+1]] || !mayOpen(data[i], data[i+1]) || s.work < 0 {
			continue
		}
		if c.gather(data[i:], opening); !opensToken(c.text) {
			continue
		}
		c.gather(data[i:], maxToken)
		if length := s.measure(&c); length > 0 && s.looking {
			s.found, s.work = true, -1
		} else if length > 0 {
			c.overwrite(data[i:], length)
			changed, s.found = true, true
		}
	}
	return changed
}

// measure returns the length of the token that c starts with, or 0. Nothing says where a wrapped token ends,
// so each line's end is tried.
func (s *scrubber) measure(c *candidate) int {
	start := 0
	for i, end := range c.breaks {
		line := end - start
		start = end
		last := i == len(c.breaks)-1
		// Trying every line of a long block would take quadratic time.
		if !last && i > 64 && c.breaks[i+1]-end == line && !opensToken(c.text[end:]) {
			continue
		}
		for length := end; length >= max(opening, end-maxTail) && s.spend(length); length-- {
			if s.match(string(c.text[:length])) {
				return length
			}
		}
	}
	return 0
}

func (c *candidate) overwrite(data []byte, length int) {
	written := 0
	for _, span := range c.spans[:length] {
		for at := span[0]; at < span[1]; at++ {
			data[at] = mark[min(written, len(mark)-1)]
			written++
		}
	}
	// The padding goes too, unless quoted-printable has a use for the sign.
	rest := data[c.spans[length-1][1]:]
	if bytes.HasPrefix(rest[gap(rest):], []byte("=3D")) {
		return
	}
	for i := 0; i < min(len(rest), -length&3) && rest[i] == '='; i++ {
		rest[i] = '_'
	}
}
