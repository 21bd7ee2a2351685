// Package edit puts a join's token into a user's cloud-config, and takes it out again. It changes the text in
// place and never encodes it anew: cloud-init reads YAML 1.1, in which the spelling of 0644 or yes matters.
// Each edit is parsed again, and is used only if the rest of the document has stayed the same.
package edit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// ErrUnmergeable is for user-data in which a token cannot be placed without harm to the rest.
var ErrUnmergeable = errors.New("the user-data cannot be edited")

// Header is the first line of a cloud-config.
const Header = "#cloud-config\n"

const (
	indent   = "  "
	joinsKey = "joins"
	tokenKey = "token"
	spellOut = "write the " + config.BlockKey + " block as plain `key: value` lines, without anchors or aliases"
)

var (
	jinjaHeader = regexp.MustCompile(`^## *template: *jinja\s*`)
	mimeHeader  = regexp.MustCompile(`^(content-type|mime-version|from nobody)\b`)
	comma       = regexp.MustCompile(`^\s*, ?`)
)

// Put returns the cloud-config with token as the join's, and whether that took the place of another value.
func Put(text, join, token string) (merged string, replaced bool, err error) {
	d, err := open(text)
	if err != nil {
		return "", false, err
	}
	path := d.pathOf(join)
	found := d.follow(path)
	if err := d.editable(found, path); err != nil {
		return "", false, err
	}
	for _, candidate := range d.insertions(found, path[len(found):], quote.YAML(token)) {
		if next := d.edited(candidate, path); next != nil && next.holds(path, token) {
			return candidate, len(found) == len(path), readable(candidate, join)
		}
	}
	return "", false, refuse("the token cannot be added without changing something else", spellOut)
}

// Take returns the cloud-config without that token, and without the keys that held nothing else. Comments stay.
func Take(text, join, token string) (string, error) {
	if !strings.Contains(text, token) {
		return text, nil
	}
	d, err := open(text)
	if err != nil {
		return "", err
	}
	path := d.pathOf(join)
	if !d.holds(path, token) {
		return "", refuse("the token has been moved", "move it back")
	}
	for depth := len(path); depth > 0; depth-- {
		found := d.follow(path)
		if len(found) != depth || depth < len(path) && !isEmpty(found[depth-1].value) {
			break
		}
		next := d.edited(d.without(found[depth-1]), path)
		if next == nil {
			break
		}
		d = next
	}
	if d.holds(path, token) {
		return "", refuse("the token cannot be removed without changing something else", spellOut)
	}
	return d.text, nil
}

// open tells the forms of user-data apart as cloud-init does, by how they start.
func open(text string) (*document, error) {
	start := strings.ToLower(strings.TrimSpace(paste.Text([]byte(text))))
	jinja := jinjaHeader.MatchString(start)
	start = jinjaHeader.ReplaceAllString(start, "")
	const part = "name the cloud-config that goes into it"
	switch {
	case strings.HasPrefix(text, "\x1f\x8b"):
		return nil, refuse("it is compressed with gzip", "decompress it first")
	case !utf8.ValidString(text):
		return nil, refuse("it is not UTF-8 text", "save it as UTF-8")
	case strings.HasPrefix(start, "#!"), strings.HasPrefix(start, "#cloud-boothook"):
		return nil, refuse("it is a script", "move its commands to `runcmd` in a #cloud-config")
	case mimeHeader.MatchString(start):
		return nil, refuse("it is a MIME message", part)
	case strings.HasPrefix(start, "#cloud-config-"), strings.HasPrefix(start, "#include"):
		return nil, refuse("it is an archive, a patch or a list of includes", part)
	case !strings.HasPrefix(start, strings.TrimSpace(Header)):
		return nil, refuse("it does not start with #cloud-config", "make that its first line, as cloud-init requires")
	}
	d, err := parse(text)
	if err != nil && jinja {
		return nil, refuse("it is a Jinja template that is not YAML until it is rendered",
			"keep the Jinja inside quoted values")
	}
	return d, err
}

// pathOf returns the keys that lead to a join's token. The default join's may stand right under the block.
func (d *document) pathOf(join string) []string {
	if short := []string{config.BlockKey, tokenKey}; join == config.DefaultJoin && len(d.follow(short)) == len(short) {
		return short
	}
	return []string{config.BlockKey, joinsKey, join, tokenKey}
}

func (d *document) holds(path []string, token string) bool {
	found := d.follow(path)
	return len(found) == len(path) && strings.TrimSpace(found[len(found)-1].value.Value) == token
}

// editable refuses a place that other parts of the document share, or whose settings a new key would hide.
func (d *document) editable(found []entry, path []string) error {
	last := d.root
	if last.Kind != yaml.MappingNode && !isNull(last) {
		return refuse("it is not a mapping of `key: value` lines", "correct it")
	}
	for i, e := range found {
		want, what := yaml.MappingNode, "a mapping"
		if i == len(path)-1 {
			want, what = yaml.ScalarNode, "text"
		}
		switch last = e.value; {
		case last.Kind == yaml.AliasNode, aliased(d.root, last):
			return refuse(fmt.Sprintf("the value on line %d is shared through an alias", e.key.Line), spellOut)
		case last.Kind != want && !isNull(last):
			return refuse(fmt.Sprintf("the value on line %d is not %s", e.key.Line, what), "correct it")
		}
	}
	if len(found) < len(path)-1 && inherits(last, path[len(found)]) {
		return refuse(fmt.Sprintf("the mapping on line %d gets the join's settings through <<", last.Line), spellOut)
	}
	return nil
}

// inherits reports whether a mapping that lacks key gets it through a merge.
func inherits(n *yaml.Node, key string) bool {
	var all map[string]yaml.Node
	if !slices.ContainsFunc(n.Content, func(c *yaml.Node) bool { return c.ShortTag() == "!!merge" }) {
		return false
	}
	err := n.Decode(&all)
	_, has := all[key]
	return has || err != nil
}

// readable checks that the machine will be able to read the block, and will find one token for the join.
func readable(text, join string) error {
	block, err := config.FindBlock(config.Document{Origin: "its " + config.BlockKey + " block", Data: []byte(text)})
	if block != nil {
		err = block.Config.Check()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnmergeable, err)
	}
	others := func(t config.Token) bool { return t.Join != join || t.Text.Empty() }
	if block == nil || len(slices.DeleteFunc(block.Tokens, others)) != 1 {
		return refuse("it gives that join a token in two places", "remove one of them")
	}
	return nil
}
