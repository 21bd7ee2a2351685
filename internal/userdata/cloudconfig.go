package userdata

import (
	"errors"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

func (r *reader) cloudConfig(p part, text string) error {
	r.noteDisabled(text)
	if !strings.Contains(text, config.BlockKey) {
		return nil
	}
	cut := cutBlock(text, config.BlockKey)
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
	return r.add(config.FindBlock(config.Document{Origin: p.origin, Data: []byte(text)}))
}

// cutBlock returns the lines of one top-level key alone, under the numbers that they had. It is empty if no line
// starts with it.
func cutBlock(text, name string) string {
	var block strings.Builder
	inside, skipped := false, 0
	for line := range strings.Lines(text) {
		if !strings.ContainsAny(line[:1], " \t\n#") {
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

// template reads a block that rendering cannot change. Any other is cloud-init's to render first.
func (r *reader) template(p part, text string) error {
	r.Templates = true
	_, body, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n")
	block := cutBlock(text, config.BlockKey)
	if !strings.HasPrefix(strings.TrimLeft(body, " \t\n"), "#cloud-config") || block == "" ||
		strings.Contains(block, "{{") || strings.Contains(text, "{%") || strings.Contains(text, "{#") {
		return nil
	}
	// The block may use an anchor from the part that was cut away.
	if err := r.block(p, block); !errors.Is(err, config.ErrSyntax) {
		return err
	}
	return nil
}

// archive reads a list whose items are each a part's content, or a mapping with its type and content.
func (r *reader) archive(p part, text string) error {
	if !strings.Contains(text, config.BlockKey) {
		return nil
	}
	if r.yaml -= len(text); r.yaml < 0 || len(text) > config.MaxSize {
		return r.unreadable(p, overLimit(p.origin, "a cloud-config-archive may be 1 MiB at most"))
	}
	var items []yaml.Node
	if yaml.Unmarshal([]byte(text), &items) != nil { // its error may quote a token
		return r.unreadable(p, fault.New(fault.Usage, "%s: %w, or not a list", p.origin, config.ErrSyntax).Next("correct the cloud-config-archive"))
	}
	for i, item := range items {
		if r.parts--; r.parts < 0 {
			return r.unreadable(p, tooManyParts(p.origin))
		}
		kind, content := "", scalar(&item)
		for j := 0; item.Kind == yaml.MappingNode && j+1 < len(item.Content); j += 2 {
			switch item.Content[j].Value {
			case "type":
				kind = scalar(item.Content[j+1])
			case "content":
				content = scalar(item.Content[j+1])
			}
		}
		if kind == "" && !strings.HasPrefix(strings.TrimSpace(content), "#") {
			kind = "text/cloud-config"
		}
		// An alias repeats its content for free, which is decompression by another name.
		if r.inflate -= len(content); r.inflate < 0 {
			r.inflate = 0
			return r.unreadable(p, overLimit(p.origin, sizeLimit))
		}
		if err := r.read(p.child(i+1, kind, []byte(content))); err != nil {
			return err
		}
	}
	return nil
}

func scalar(n *yaml.Node) string {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n.Value
}
