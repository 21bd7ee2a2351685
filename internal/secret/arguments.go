package secret

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	// opening is what stands before a value: nothing, a separator, or the start of a flag that lacks its space.
	// So a UUID inside a longer name or a path, as in vm-UUID or /srv/UUID, is not taken for a secret.
	opening = `(?:^|^--?[a-zA-Z-]*?|[^\w./-])`
	closing = `(?:$|[^\w./-])`
	// wholeShape matches a UUID, a token of Vault before 1.10, and a gossip key.
	wholeShape = opening + `((?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|` +
		`[sbr]\.[\w-]{24,}(?:\.[a-zA-Z0-9]{5})?|[A-Za-z0-9+/]{43}=)` + closing
	// longShape matches from the start of a token or a private key, which may be broken into lines, to the end.
	longShape = `(?s)` + opening + `((?:tj1\.|hv[sbr]\.|eyJ|AGE-SECRET-KEY-|PRIVATE KEY-----).{20,})`
	// pieceShape leaves out runs so short that they may be ordinary words.
	pieceShape = `[\w+/=.-]{12,}`
)

// InArguments returns a replacer that redacts whatever has the shape of a secret in a command's arguments.
// Unlike [Scrub] it covers UUIDs, which are Consul's and Nomad's tokens as well as their ids.
func InArguments(args []string) *strings.Replacer {
	whole, long, piece := regexp.MustCompile(wholeShape), regexp.MustCompile(longShape), regexp.MustCompile(pieceShape)
	var secrets []string
	for _, arg := range args {
		for rest := arg; ; {
			at := whole.FindStringSubmatchIndex(rest)
			if at == nil {
				break
			}
			secrets, rest = append(secrets, rest[at[2]:at[3]]), rest[at[3]:]
		}
		if match := long.FindStringSubmatch(arg); match != nil {
			secrets = append(secrets, piece.FindAllString(match[1], -1)...)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, text := range secrets {
		pairs = append(pairs, text, Redacted, strings.ToLower(text), Redacted) // host names are put in lower case
	}
	return strings.NewReplacer(pairs...)
}
