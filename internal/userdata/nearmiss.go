package userdata

import (
	"fmt"
	"os"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// maxNotes keeps hostile user-data from filling the log.
const maxNotes = 16

// CloudInitHasRun reports whether cloud-init has taken up this machine's user-data, so that its copies speak
// for the platform's.
func CloudInitHasRun() bool {
	_, err := os.Lstat("/var/lib/cloud/instance")
	return err == nil
}

// HasBlock reports whether a line of text opens a `tokenjoin:` block.
func HasBlock(text string) bool { return cutBlock(text, config.BlockKey) != "" }

func note(notes *[]string, format string, args ...any) {
	if len(*notes) < maxNotes {
		*notes = append(*notes, fmt.Sprintf(format, args...))
	}
}

func looksLikeToken(text string) bool { return secret.Scrub(paste.Token(text)) == secret.Redacted }

// nearMisses notes the keys of a cloud-config that look meant for tokenjoin and are not in its block. It gives
// their lines and never their text.
func (r *reader) nearMisses(p part, root *yaml.Node) {
	hasBlock := false
	for i := 0; i < len(root.Content); i += 2 {
		hasBlock = hasBlock || root.Content[i].Value == config.BlockKey
	}
	for i := 0; i+1 < len(root.Content); i += 2 {
		key, value := root.Content[i], root.Content[i+1]
		switch name := strings.ToLower(key.Value); {
		case key.Value == config.BlockKey:
		case config.Resembles(name):
			note(&r.Ignored, "%s, line %d: the key must be spelt `tokenjoin:`", p.origin, key.Line)
		case name == "joins", name == "token" && (hasBlock || looksLikeToken(value.Value)),
			name == "metadata" && hasBlock:
			note(&r.Ignored, "%s, line %d: `%s:` must be indented under `tokenjoin:`", p.origin, key.Line, name)
		default:
			r.nestedBlocks(p, value)
		}
	}
}

func (r *reader) nestedBlocks(p part, n *yaml.Node) {
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 && config.Resembles(n.Content[i-1].Value) &&
			(!field(child, "token").IsZero() || !field(child, "joins").IsZero()) {
			note(&r.Ignored, "%s, line %d: `tokenjoin:` must not be indented", p.origin, n.Content[i-1].Line)
		}
		r.nestedBlocks(p, child)
	}
}

// unheaded reads a part that has none of cloud-init's headings. cloud-init passes over it, but a block in it
// is plainly meant for us.
func (r *reader) unheaded(p part, text string) error {
	if !mentionsToken(text) {
		return nil
	}
	root := r.outline(text)
	hasBlock := HasBlock(text) || !field(root, config.BlockKey).IsZero()
	switch plain := p.kind == "" || p.kind == "text/plain"; {
	case hasBlock && plain:
		return r.cloudConfig(p, text)
	case hasBlock:
		note(&r.Ignored, "%s: a part with a `tokenjoin:` block must be of type text/cloud-config", p.origin)
	case config.Resembles(p.kind[strings.IndexByte(p.kind, '/')+1:]) || strings.HasSuffix(p.kind, config.BlockKey):
		note(&r.Ignored, "%s: the type must be spelt %s", p.origin, MediaType)
	default:
		r.nearMisses(p, root)
	}
	return nil
}

// mentionsToken spares the parsing of text that cannot hold a block or a near miss.
func mentionsToken(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, "token") || strings.Contains(text, "join")
}
