package quote

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Env returns a value that both a POSIX shell and systemd's EnvironmentFile= read back as text. They agree on
// double quotes, and not on single ones.
func Env(text string) string {
	if !strings.ContainsFunc(text, special) {
		return text
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(text) + `"`
}

// YAML returns a double-quoted scalar. Go's escapes are a subset of YAML's.
func YAML(text string) string { return strconv.Quote(strings.ToValidUTF8(text, "\ufffd")) }

// HCL returns a string literal for HCL 2, with nothing in it that would be interpolated.
func HCL(text string) string {
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == '"', r == '\\':
			out.WriteString(`\` + string(r))
		// Doubling the sign, the usual escape, goes wrong when another stands before it.
		case r <= 0xffff && !unicode.IsPrint(r), (r == '$' || r == '%') &&
			strings.HasPrefix(strings.TrimLeft(text[i:], string(r)), "{"):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return `"` + out.String() + `"`
}
