// Package paste undoes what terminals, editors, shells and chat windows do to text on its way to a machine.
package paste

import (
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text returns a file's content as UTF-8 with Unix line ends and no byte order mark. Windows PowerShell
// redirects output as UTF-16.
func Text(data []byte) string {
	data, _, _ = transform.Bytes(textunicode.BOMOverride(transform.Nop), data) // it replaces what it cannot decode
	text := strings.TrimLeft(string(data), "\ufeff")
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}

// heading ends the line that `lxc` and `incus` print above a token. An unquoted $(...) puts both on one line.
const heading = "token:"

// wrapping is never part of a token: quotes of any style, a line continuation, and DOS's end-of-file mark.
const wrapping = "\"'`\\‘’“”\x00\x1a"

// Token returns the token in text, without headings, comment lines, colours, quotes, blanks and line breaks.
// What follows a second heading is kept, so that two tokens are refused instead of one being picked.
func Token(text string) string {
	var token strings.Builder
	for line := range strings.Lines(withoutColour(Text([]byte(text)))) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		if _, after, found := strings.Cut(line, heading); found {
			line = after
		}
		for _, r := range line {
			if !unicode.IsSpace(r) && !unicode.Is(unicode.Cf, r) && !strings.ContainsRune(wrapping, r) {
				token.WriteRune(r)
			}
		}
	}
	// A newline that a shell has added to UTF-16 is half a character.
	return strings.TrimSuffix(token.String(), "\ufffd")
}

// withoutColour drops the control sequences that a terminal's log or a CI job's output keeps.
func withoutColour(text string) string {
	parts := strings.Split(text, "\x1b[")
	for i := 1; i < len(parts); i++ {
		if rest := strings.TrimLeft(parts[i], "0123456789;:?"); rest != "" && rest[0] >= '@' && rest[0] <= '~' {
			parts[i] = rest[1:]
		}
	}
	return strings.Join(parts, "")
}
