package join

import (
	"errors"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// MaxToken bounds the text that a token is read from.
const MaxToken = 64 << 10

// Errors that callers and tests tell apart.
var (
	ErrNotAToken     = errors.New("this is no kind of token that tokenjoin knows")
	ErrTokenTooLarge = errors.New("over the limit of 64 KiB for a token")
)

// TooLarge is the error for text beyond [MaxToken].
func TooLarge() error {
	return fault.New(fault.Usage, "%w", ErrTokenTooLarge).Next("check that it holds the token and nothing else")
}

// Parse reads a token as a person pasted it or as mint printed it, and tells its kind from its shape. Blank or
// redacted text gives nil.
func (e *Engine) Parse(text secret.Value) (*Token, error) {
	if len(text.Reveal()) > MaxToken {
		return nil, TooLarge()
	}
	inner, _, err := userdata.Unwrap(text.Reveal())
	if err != nil {
		return nil, err
	}
	clean := secret.New(paste.Token(inner))
	if clean.Empty() || redact.IsMark(clean.Reveal()) {
		return nil, nil
	}
	var kinds []string
	for _, target := range e.Targets {
		if token, err := target.Parse(clean); !errors.Is(err, ErrOtherKind) {
			return token, err
		}
		kinds = append(kinds, target.Kind())
	}
	return nil, fault.New(fault.Usage, "%w (%s)", ErrNotAToken, strings.Join(kinds, ", ")).
		Next("copy the token again, from its first character to its last, with nothing else")
}

// Bare is the kind of a token whose shape does not tell which server it is for, such as a JWT.
const Bare = "bare"

// forTarget lets the join's config say what a bare token does not.
func (t *Token) forTarget(kind string) (*Token, error) {
	if kind == "" {
		return nil, fault.New(fault.Usage, "the token does not say which server it is for").
			Next("give the join a section for its target, and `addresses`, in the config")
	}
	told := *t
	told.Kind = kind
	return &told, nil
}

// digest identifies a token in the journal. It is empty for none.
func (t *Token) digest() string {
	if t == nil {
		return ""
	}
	return t.Text.Digest()
}
