package secret

import "strings"

// tokenPrefixes open the tokens that can be told by sight. "eyJ" is base64 for the start of a JSON object.
var tokenPrefixes = []string{"tj1.", "hvs.", "eyJ"}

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
		rest = rest[start:]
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

func inToken(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("+/=-_.", r)
}
