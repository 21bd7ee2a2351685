package secret

import "strings"

// tokenPrefixes open the tokens that can be told by sight. "eyJ" is base64 for the start of a JSON object.
var tokenPrefixes = []string{"tj1.", "hvs.", "hvb.", "hvr.", "AGE-SECRET-KEY-", "eyJ"}

// shortestToken keeps ordinary words that happen to hold a prefix out of the net.
const shortestToken = 24

// Scrub redacts whatever looks like a token in a message. It covers text that never was a [Value]: a token
// typed where a file name belongs, or echoed by a server.
func Scrub(message string) string {
	for _, prefix := range tokenPrefixes {
		message = scrubPrefix(message, prefix)
	}
	return message
}

func scrubPrefix(rest, prefix string) string {
	var out strings.Builder
	for {
		start := strings.Index(rest, prefix)
		if start < 0 {
			return out.String() + rest
		}
		out.WriteString(rest[:start])
		// The middle of a word, as in keyJoin, is not the start of a token.
		midWord := start > 0 && isAlphanumeric(rune(rest[start-1])) && !endsInEscape(rest[:start])
		rest = rest[start:]
		if midWord {
			out.WriteString(prefix)
			rest = rest[len(prefix):]
			continue
		}
		end := strings.IndexFunc(rest, func(r rune) bool { return !inToken(r) })
		if end < 0 {
			end = len(rest)
		}
		if end >= shortestToken {
			out.WriteString(Redacted)
		} else {
			out.WriteString(rest[:end])
		}
		rest = rest[end:]
	}
}

// endsInEscape reports whether the last letters stand for another character, as in \n, \u0022 and %22.
func endsInEscape(text string) bool {
	at := func(back int, mark string) bool {
		return len(text) >= back && strings.HasPrefix(text[len(text)-back:], mark)
	}
	return at(2, `\`) || at(3, "%") || at(4, `\x`) || at(6, `\u`)
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func inToken(r rune) bool { return isAlphanumeric(r) || strings.ContainsRune("+/=-_.", r) }
