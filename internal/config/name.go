package config

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// DefaultJoin is the name of the join that a token belongs to when nothing names one.
const DefaultJoin = "default"

// CheckName accepts a name that is safe as a file name and as one part of an instance key.
func CheckName(name string) error {
	if isWord(name, "-_", 64) && name[0] != '-' {
		return nil
	}
	return fault.New(fault.Usage, "%s is not a name for a join", quote(name)).
		Next("use up to 64 letters, digits, '-' and '_'; a token goes in a file or on stdin, never in an argument")
}

// JoinOf returns the join whose token belongs under a key, in a source that spells its keys as the prefix, the
// join and "token" with a separator between the last two. The default join's name is left out.
func JoinOf(key, prefix, separator string) (name string, ok bool) {
	rest, ours := strings.CutPrefix(key, prefix)
	if ours && rest == tokenKey {
		return DefaultJoin, true
	}
	name, ok = strings.CutSuffix(rest, separator+tokenKey)
	return name, ours && ok
}

// isWord reports whether text is from one to limit ASCII letters, digits and characters of extra.
func isWord(text, extra string, limit int) bool {
	return text != "" && len(text) <= limit && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
}
