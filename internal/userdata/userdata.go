// Package userdata finds tokenjoin's config and tokens in user-data, however that is wrapped.
package userdata

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/redact"
)

// MaxSize bounds user-data, both as it comes and once it is decompressed.
const MaxSize = 16 << 20

// MediaType marks a MIME part that holds the content of a `tokenjoin:` block.
const MediaType = "text/x-tokenjoin"

const (
	maxDepth = 8
	maxParts = 1000
	// maxYAML bounds what is parsed in all. The parser needs a hundred times as much memory as its input.
	maxYAML = 2 * config.MaxSize
)

// Errors that callers and tests tell apart.
var (
	ErrDamaged   = errors.New("is truncated or damaged")
	ErrTwoTokens = errors.New("two different tokens")
	// ErrForeign is in the error for user-data that cannot be read and shows no sign of being meant for
	// tokenjoin. A search should note it and go on.
	ErrForeign = errors.New("no tokenjoin block was seen in it")
)

// Token is text that should be a token for the named join.
type Token = config.Token

// Found is what user-data holds for tokenjoin.
type Found struct {
	Configs []config.Document
	// Tokens has at most one for each join, and none that is blank or redacted.
	Tokens []Token
	// Includes and Templates are set when there is more that only cloud-init can fetch, or render.
	Includes, Templates bool
	// Disabled lists which of vendor_data and vendor_data2 it turns off.
	Disabled []string
	// Ignored describes what looks meant for tokenjoin and was passed over. Unfetched and Unrendered do the same
	// for the parts that are left to cloud-init.
	Ignored, Unfetched, Unrendered []string
	// Others is set when a block was left out for its launch index, and Unfiltered when cloud-init would keep it.
	Others, Unfiltered bool
	// Undecided is set when a block may be for another machine. Tokens is then empty, and Held lists their joins.
	Undecided error
	Held      []string
}

// Options is what a source knows beyond the user-data itself.
type Options struct {
	// LaunchIndex returns this machine's, or "". It is called only for user-data that needs it.
	LaunchIndex func() string
	// Rendered marks cloud-init's merged copy of the cloud-config parts.
	Rendered bool
	// Spellings is filled from the user's own text, and restores the values in the rendered copy.
	Spellings config.Spellings
}

// Read undoes gzip, base64, MIME multipart and cloud-config-archive. User-data with no block, such as a shell
// script, holds nothing and is no error.
func Read(origin string, data []byte) (Found, error) { return Options{}.Read(origin, data) }

// Read is [Read] on one machine.
func (o Options) Read(origin string, data []byte) (Found, error) {
	if len(data) > MaxSize {
		return Found{}, TooLarge(origin)
	}
	if o.LaunchIndex != nil {
		o.LaunchIndex = sync.OnceValue(o.LaunchIndex)
	}
	r := &reader{Options: o, inflate: MaxSize, parts: maxParts, yaml: maxYAML, outlines: config.MaxSize}
	if err := r.read(part{origin: origin, data: data}); err != nil {
		return Found{}, err
	}
	// Only this machine redacts a token, so that part's index is its own, even once cloud-init's metadata is gone.
	if isNumber(r.spentIndex) {
		o.LaunchIndex = func() string { return r.spentIndex }
		return o.Read(origin, data)
	}
	if r.Undecided != nil {
		for _, token := range r.Tokens {
			if !slices.Contains(r.Held, token.Join) {
				r.Held = append(r.Held, token.Join)
			}
		}
		r.Tokens, r.Ignored = nil, append(r.Ignored, r.Undecided.Error())
	} else if len(r.Tokens)+len(r.Unrendered)+len(r.Unfetched) == 0 {
		r.Ignored = append(r.Ignored, r.others[:min(len(r.others), maxNotes)]...)
	}
	if r.foreign != nil && len(r.Configs) == 0 {
		return r.Found, r.foreign
	}
	return r.Found, nil
}

// TooLarge is the error for user-data that was not read because it is beyond [MaxSize].
func TooLarge(origin string) error { return foreign(overLimit(origin, sizeLimit)) }

const sizeLimit = "user-data may be 16 MiB at most, after decompression"

func overLimit(origin, limit string) error {
	return fault.New(fault.Usage, "%s: %w: %s", origin, config.ErrLimit, limit).
		Next("make it smaller, or deliver the token another way")
}

func damaged(origin, what string) error {
	return fault.New(fault.Usage, "%s: the %s %w", origin, what, ErrDamaged).Next("encode the user-data again")
}

func foreign(err error) error { return fmt.Errorf("%w; %w", err, ErrForeign) }

// reader holds what has been found, and what is left of the bounds.
type reader struct {
	Found
	Options
	inflate, parts, yaml, outlines int
	blocks                         config.Parts
	// others describes the parts for other machines, and spentIndex is of an undecided one with a redacted token.
	others     []string
	spentIndex string
	// origins says where each of the tokens was.
	origins []string
	// foreign is the first failure in a part that is somebody else's.
	foreign error
}

// part is user-data, or a piece of it.
type part struct {
	origin string
	// kind is the media type that the part was given, if any.
	kind  string
	data  []byte
	depth int
	// index is the launch index that the part is for, and filtered is set if cloud-init goes by that too. It
	// overlooks the index of a part that holds other parts, and one in a template's text.
	index    string
	filtered bool
	merge    config.MergeHow
}

func (p part) holding(data []byte) part {
	p.data, p.depth = data, p.depth+1
	return p
}

func (p part) child(number int, data []byte) part {
	origin := fmt.Sprintf("%s, part %d", p.origin, number)
	return part{origin: origin, data: data, depth: p.depth + 1, index: p.index}
}

func (p part) mentionsUs() bool {
	return p.kind == MediaType || bytes.Contains(p.data, []byte(config.BlockKey+":")) ||
		bytes.Contains(p.data, []byte(config.BlockKey+`":`)) || bytes.Contains(p.data, []byte(MediaType))
}

// unreadable returns err if p may be ours. Otherwise it lets the other parts be read.
func (r *reader) unreadable(p part, err error) error {
	if p.mentionsUs() {
		return err
	}
	r.foreign = cmp.Or(r.foreign, foreign(err))
	return nil
}

func (r *reader) read(p part) error {
	if p.depth > maxDepth {
		return r.unreadable(p, overLimit(p.origin, fmt.Sprintf("wrapped more than %d deep", maxDepth)))
	}
	if bytes.HasPrefix(p.data, []byte{0x1f, 0x8b}) {
		return r.gunzip(p)
	}
	text := paste.Text(p.data)
	start := strings.ToLower(head(strings.TrimLeft(text, " \t\n"), 32))
	switch {
	case p.kind == MediaType:
		if r.forAnother(p, text) {
			return nil
		}
		block, err := config.ReadBlock(config.Document{Origin: p.origin, Data: p.data})
		return r.add(p, block, err)
	case strings.HasPrefix(start, "## template:"), p.kind == "text/jinja2":
		return r.template(p, text)
	case strings.HasPrefix(start, "#cloud-config-archive"), p.kind == "text/cloud-config-archive":
		return r.archive(p, text)
	case strings.HasPrefix(start, "#cloud-config-jsonp"), p.kind == "text/cloud-config-jsonp":
		if !r.forAnother(p, text) {
			r.leaveToRender(p, text)
		}
	case strings.HasPrefix(start, "#include"), strings.HasPrefix(p.kind, "text/x-include"):
		r.include(p)
	case strings.HasPrefix(start, "#cloud-config"), p.kind == "text/cloud-config":
		return r.cloudConfig(p, text)
	case strings.HasPrefix(start, "#!"), strings.HasPrefix(start, "#cloud-boothook"),
		strings.HasPrefix(start, "#part-handler"):
	case isMIME(text):
		return r.message(p, text)
	case len(text) < config.MaxSize && looksLikeToken(text) && !isWrappedJSON(text):
		note(&r.Ignored, "%s: a token in user-data goes under `tokenjoin:`, as `token:`", p.origin)
	default:
		if decoded, ok := fromBase64(text); ok {
			return r.read(p.holding(decoded))
		}
		return r.unheaded(p, text)
	}
	return nil
}

func head(text string, size int) string { return text[:min(len(text), size)] }

func (r *reader) gunzip(p part) error {
	var out bytes.Buffer
	in, err := gzip.NewReader(bytes.NewReader(p.data))
	if err == nil {
		_, err = out.ReadFrom(io.LimitReader(in, int64(r.inflate)+1))
	}
	if p = p.holding(out.Bytes()); strings.HasPrefix(p.kind, "application/") {
		p.kind = "" // it told only of the compression
	}
	over := out.Len() > r.inflate
	r.inflate = max(0, r.inflate-out.Len())
	switch {
	case over:
		return r.unreadable(p, overLimit(p.origin, sizeLimit))
	case err != nil && (out.Len() == 0 || !errors.Is(err, gzip.ErrHeader)): // bytes after a whole stream do no harm
		return r.unreadable(p, damaged(p.origin, "gzip stream"))
	}
	return r.read(p)
}

func fromBase64(text string) ([]byte, bool) {
	text = strings.TrimRight(strings.NewReplacer(" ", "", "\t", "", "\n", "").Replace(text), "=")
	data, err := base64.RawStdEncoding.DecodeString(text)
	return data, err == nil && len(data) > 0
}

// isWrappedJSON tells a block in JSON and base64 from an LXD token, which starts in the same way.
func isWrappedJSON(text string) bool {
	decoded, _ := fromBase64(text)
	return bytes.Contains(decoded, []byte(`"`+config.BlockKey+`":`))
}

func isSpent(token Token) bool { return redact.IsMark(paste.Token(token.Text.Reveal())) }

func (r *reader) add(p part, block *config.Block, err error) error {
	if block == nil {
		return err
	}
	if _, known := r.compareIndex(p); !known {
		r.undecided(p, block)
		return nil
	}
	doc, lost, err := r.blocks.Add(block.Config, p.merge)
	if err != nil {
		return err
	}
	r.Configs = append(r.Configs, doc)
	for _, setting := range lost {
		note(&r.Ignored, "%s", setting)
	}
	for _, token := range block.Tokens {
		text := paste.Token(token.Text.Reveal())
		if text == "" || isSpent(token) {
			continue
		}
		switch i := slices.IndexFunc(r.Tokens, func(t Token) bool { return t.Join == token.Join }); {
		case len(r.Tokens) > config.MaxJoins:
			return overLimit(block.Config.Origin, fmt.Sprintf("more than %d joins", config.MaxJoins))
		case i < 0:
			r.Tokens, r.origins = append(r.Tokens, token), append(r.origins, block.Config.Origin)
		case paste.Token(r.Tokens[i].Text.Reveal()) != text:
			return fault.New(fault.Usage, "%w for one join: one in %s and one in %s", ErrTwoTokens, r.origins[i],
				block.Config.Origin).
				Next("remove one of them, or give it a join of its own; neither was spent")
		}
	}
	return nil
}
