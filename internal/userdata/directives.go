package userdata

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrLaunchIndex means that a part is for one machine of several, and it is not known whether this is the one.
var ErrLaunchIndex = errors.New("cannot tell whether its launch-index is this machine's")

const launchIndexKey = "launch-index"

// outline parses a cloud-config for the keys beside the block. Of a template, or a file that is broken or
// large, it takes only the keys that direct cloud-init.
func (r *reader) outline(text string) *yaml.Node {
	parse := func(text string) []*yaml.Node {
		var doc yaml.Node
		if len(text) > min(r.outlines, config.MaxSize) {
			return nil
		}
		r.outlines -= len(text)
		if yaml.Unmarshal([]byte(text), &doc) != nil || len(doc.Content) == 0 ||
			doc.Content[0].Kind != yaml.MappingNode {
			return nil
		}
		return doc.Content[0].Content
	}
	root := &yaml.Node{Kind: yaml.MappingNode, Content: parse(text)}
	if root.Content == nil {
		r.outlines += maxHeader // so that large parts cannot crowd out a later part's directives
		for _, key := range []string{launchIndexKey, "merge_how", "merge_type"} {
			root.Content = append(root.Content, parse(strings.TrimSpace(cutBlock(text, key)))...)
		}
	}
	return root
}

// field returns the value of a mapping's key, which is empty if it is missing or null.
func field(mapping *yaml.Node, key string) *yaml.Node {
	value := new(yaml.Node)
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if n := unalias(mapping.Content[i+1]); mapping.Content[i].Value == key && n.ShortTag() != "!!null" {
			value = n
		}
	}
	return value
}

func unalias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// launchIndex returns a mapping's launch-index as text. It is "?" for a list or a mapping.
func launchIndex(mapping *yaml.Node) string {
	n := field(mapping, launchIndexKey)
	if len(n.Content) > 0 {
		return "?"
	}
	return n.Value
}

// directed applies the keys of a cloud-config that say which machine it is for and how it is merged. As in
// cloud-init, a Launch-Index header outranks the first, and the second outranks a Merge-Type header.
func (p part) directed(root *yaml.Node) part {
	if index := launchIndex(root); index != "" && (p.index == "" || !p.filtered) {
		p.index, p.filtered = index, true
	}
	directive := field(root, "merge_how")
	if directive.IsZero() {
		directive = field(root, "merge_type")
	}
	how := mergeHow(directive.Value)
	for _, item := range directive.Content {
		item = unalias(item)
		name, options := field(item, "name"), field(item, "settings").Content
		if item.Kind == yaml.SequenceNode && len(item.Content) > 0 {
			name, options = item.Content[0], item.Content[1:]
		}
		how[name.Value] = []string{field(item, "settings").Value}
		for _, option := range options[:min(len(options), 16)] {
			how[name.Value] = append(how[name.Value], unalias(option).Value)
		}
	}
	for name, options := range p.merge {
		if how[name] == nil {
			how[name] = options
		}
	}
	p.merge = how
	return p
}

// mergeHow reads a directive such as "list(append)+dict(no_replace,recurse_list)".
func mergeHow(text string) config.MergeHow {
	how := config.MergeHow{}
	text = strings.NewReplacer(" ", "", "\t", "", "\n", "", "-", "_", ")", "").Replace(strings.ToLower(text))
	for merger := range strings.SplitSeq(text, "+") {
		if name, options, _ := strings.Cut(merger, "("); name != "" && how[name] == nil {
			how[name] = strings.Split(options, ",")
		}
	}
	return how
}

func isNumber(text string) bool {
	_, err := strconv.Atoi(strings.TrimSpace(text))
	return err == nil
}

// compareIndex reports whether a part is for this machine, and whether that can be told at all.
func (r *reader) compareIndex(p part) (ours, known bool) {
	if p.index == "" {
		return true, true
	}
	wanted, err := strconv.Atoi(strings.TrimSpace(p.index))
	if err != nil || r.LaunchIndex == nil {
		return false, false
	}
	own, err := strconv.Atoi(strings.TrimSpace(r.LaunchIndex()))
	return err == nil && own == wanted, err == nil
}

// forAnother reports whether a part is known to be for another machine, and notes that.
func (r *reader) forAnother(p part, text string) bool {
	ours, known := r.compareIndex(p)
	if !ours && (p.kind == MediaType || strings.Contains(text, config.BlockKey)) {
		r.Others, r.Unfiltered = true, r.Unfiltered || !p.filtered || !known
		if known {
			r.others = append(r.others, fmt.Sprintf("%s: it is for launch-index %s, and this machine's is %s",
				p.origin, strings.TrimSpace(p.index), strings.TrimSpace(r.LaunchIndex())))
		}
	}
	return known && !ours
}

// undecided sets aside a block that may be for another machine.
func (r *reader) undecided(p part, block *config.Block) {
	if r.Undecided == nil {
		r.Undecided = fault.New(fault.Usage, "%s: %w", p.origin, ErrLaunchIndex).
			Next("give each machine user-data of its own, with no launch-index; or make it a number, and give " +
				"the machine a `launch-index` in cloud-init's meta-data; nothing was spent")
	}
	for _, token := range block.Tokens {
		if isSpent(token) {
			r.spentIndex = p.index
		} else if !token.Text.Empty() && !slices.Contains(r.Held, token.Join) && len(r.Held) <= config.MaxJoins {
			r.Held = append(r.Held, token.Join)
		}
	}
}
