package userdata

import (
	"cmp"
	"errors"
	"maps"
	"net/textproto"
	"regexp"
	"slices"
	"strings"
	"sync"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// renderedHeading opens the file into which cloud-init merges the cloud-config parts.
var renderedHeading = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^#cloud-config\n\n# from \d+ files\n`)
})

func (r *reader) cloudConfig(p part, text string) error {
	root := new(yaml.Node)
	if mentionsToken(text) || strings.Contains(text, "vendor_data") {
		root = r.outline(text)
	}
	r.Rendered = r.Rendered || p.depth == 0 && renderedHeading().MatchString(head(text, 64))
	// The directives in a rendered copy are left over from its parts.
	if !r.Rendered {
		p = p.directed(root)
	}
	if r.forAnother(p, text) {
		return nil
	}
	r.noteDisabled(text)
	r.nearMisses(p, root)
	if !strings.Contains(text, config.BlockKey) {
		return nil
	}
	cut := cutBlock(text, config.BlockKey)
	r.noteSpellings(cmp.Or(cut, text))
	if len(text) > min(r.yaml, config.MaxSize) {
		if text = cut; cut == "" {
			return r.unreadable(p, overLimit(p.origin, "in a cloud-config of over 1 MiB, the block must start a line"))
		}
	}
	err := r.block(p, text)
	if errors.Is(err, config.ErrSyntax) && cut == "" && !strings.Contains(text, `"`+config.BlockKey+`":`) {
		r.foreign = foreign(err)
		return nil
	}
	return err
}

// noteDisabled finds the user's refusal of vendor-data, whose block could otherwise run commands.
func (r *reader) noteDisabled(text string) {
	if !strings.Contains(text, "vendor_data") {
		return
	}
	for _, name := range []string{"vendor_data", "vendor_data2"} {
		var section map[string]struct{ Enabled string }
		cut := strings.TrimSpace(cutBlock(text, name))
		if len(cut) > maxHeader || yaml.Unmarshal([]byte(cut), &section) != nil {
			continue
		}
		switch strings.ToLower(section[name].Enabled) {
		case "false", "no", "off", "0":
			r.Disabled = append(r.Disabled, name)
		}
	}
}

func (r *reader) block(p part, text string) error {
	if r.yaml -= len(text); r.yaml < 0 {
		return overLimit(p.origin, "a config may be 1 MiB at most, and all of them 2 MiB")
	}
	doc := config.Document{Origin: p.origin, Data: []byte(text)}
	if r.Rendered {
		doc.Typed = config.Spellings{}
		maps.Copy(doc.Typed, r.Spellings)
	}
	block, err := config.FindBlock(doc)
	return r.add(p, block, err)
}

func (r *reader) noteSpellings(block string) {
	if r.Spellings != nil && !r.Rendered && len(block) <= config.MaxSize {
		r.Spellings.Note(block)
	}
}

// include notes a part that only cloud-init can fetch.
func (r *reader) include(p part) {
	if ours, _ := r.compareIndex(p); !ours {
		note(&r.others, "%s: the #include has a launch-index that is not known to be this machine's", p.origin)
		return
	}
	r.Includes = true
	note(&r.Unfetched, "%s: tokenjoin fetches no #include, and found no copy that cloud-init has fetched", p.origin)
}

// leaveToRender notes a part that only cloud-init can turn into cloud-config.
func (r *reader) leaveToRender(p part, text string) {
	r.Templates = true
	if strings.Contains(text, config.BlockKey+":") || strings.Contains(text, "/"+config.BlockKey+`"`) {
		note(&r.Unrendered, "%s: only cloud-init can render this part, and no rendered block was found", p.origin)
	}
}

// cutBlock returns the lines of one top-level key alone, under the numbers that they had. It is empty if no line
// starts with it.
func cutBlock(text, name string) string {
	var block strings.Builder
	inside, skipped := false, 0
	for line := range strings.Lines(text) {
		if !strings.ContainsAny(line[:1], " \t\n#") && !continues(line) {
			key, _, isKey := strings.Cut(line, ":")
			inside = isKey && strings.Trim(key, `"' `) == name
		}
		if !inside {
			skipped++
			continue
		}
		// Past this many lines, their numbers matter less than the limit on a config's size.
		block.WriteString(strings.Repeat("\n", min(skipped, config.MaxSize/2)))
		block.WriteString(line)
		skipped = 0
	}
	return block.String()
}

// continues reports whether a line that is not indented still belongs to the key above it, as an item of a list
// or a Jinja statement does.
func continues(line string) bool {
	return strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "{%")
}

// template reads a block that rendering cannot change. Any other is cloud-init's to render first.
func (r *reader) template(p part, text string) error {
	root := r.outline(text)
	filtered := p.filtered
	p = p.directed(root)
	if p.filtered = filtered; r.forAnother(p, text) {
		return nil
	}
	r.Templates = true
	_, body, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n")
	if strings.HasPrefix(strings.TrimLeft(body, " \t\n"), "#!") {
		return nil
	}
	r.nearMisses(p, root)
	block := cutBlock(text, config.BlockKey)
	r.noteSpellings(block)
	if strings.HasPrefix(strings.TrimLeft(body, " \t\n"), "#cloud-config") && block != "" &&
		!strings.Contains(block, "{{") && !strings.Contains(text, "{%") && !strings.Contains(text, "{#") {
		// The block may use an anchor from the part that was cut away.
		if err := r.block(p, block); !errors.Is(err, config.ErrSyntax) {
			return err
		}
	}
	r.leaveToRender(p, text)
	return nil
}

// archive reads a list whose items are each a part's content, or a mapping with its content and headers.
func (r *reader) archive(p part, text string) error {
	unreadable := func(err error) error {
		if !strings.Contains(text, config.BlockKey) && !strings.Contains(text, "!!binary") {
			return nil
		}
		return r.unreadable(p, err)
	}
	if len(text) > min(r.yaml, config.MaxSize) {
		return unreadable(overLimit(p.origin, "a cloud-config-archive may be 1 MiB at most"))
	}
	r.yaml -= len(text)
	var items []yaml.Node
	if yaml.Unmarshal([]byte(text), &items) != nil { // its error may quote a token
		return unreadable(fault.New(fault.Usage, "%s: %w, or not a list", p.origin, config.ErrSyntax).
			Next("correct the cloud-config-archive"))
	}
	for i := range items {
		if r.parts--; r.parts < 0 {
			return unreadable(tooManyParts(p.origin))
		}
		content, header := archived(unalias(&items[i]))
		// An alias repeats its content for free, which is decompression by another name.
		if r.inflate -= len(content); r.inflate < 0 {
			r.inflate = 0
			return unreadable(overLimit(p.origin, sizeLimit))
		}
		if err := r.entity(p.child(i+1, content), header); err != nil {
			return err
		}
	}
	return nil
}

// archived turns an item of an archive into a MIME part, as cloud-init does.
func archived(item *yaml.Node) ([]byte, textproto.MIMEHeader) {
	header, value := textproto.MIMEHeader{}, item
	if item.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(item.Content, 2) {
			header.Set(pair[0].Value, unalias(pair[1]).Value)
		}
		header.Set(launchIndexKey, launchIndex(item))
		value = field(item, "content")
	}
	content, kind := []byte(value.Value), field(item, "type").Value
	if value.ShortTag() == "!!binary" {
		content, _ = fromBase64(value.Value)
	} else if kind == "" && !strings.HasPrefix(strings.TrimSpace(value.Value), "#") {
		kind = "text/cloud-config"
	}
	header.Set("Content-Type", kind)
	return content, header
}
