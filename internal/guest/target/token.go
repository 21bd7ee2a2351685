package target

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// ErrNotAToken means that no target knows the text.
var ErrNotAToken = errors.New("this is no kind of token that tokenjoin knows")

// Bare is the kind of a token whose shape does not tell which server it is for, such as a JWT.
const Bare = "bare"

// Token is a token that a target has recognised.
type Token struct {
	Kind string `json:"kind"`
	// Role is that of the credential which it is for, as in [journal.Type].
	Role string `json:"-"`
	// Text is the same however the token was pasted.
	Text secret.Value `json:"-"`
	// Details and Expires are not secret.
	Details   map[string]string `json:"details"`
	Addresses []string          `json:"addresses"`
	Expires   time.Time         `json:"expires,omitzero"`
	// Instance and Hardware are the name and the MAC addresses of the instance that it was left in, if it says so.
	Instance string   `json:"-"`
	Hardware []string `json:"-"`
}

// Type is that of the credential which the token is for.
func (t *Token) Type() journal.Type { return journal.Type{Kind: t.Kind, Role: t.Role} }

// Digest identifies a token in the journal. It is empty for none.
func (t *Token) Digest() string {
	if t == nil {
		return ""
	}
	return t.Text.Digest()
}

// SingleUse is false for no token, and for a JWT, with which several joins may log in.
func (t *Token) SingleUse() bool { return t != nil && (t.Kind != Bare || t.Text.IsUUID()) }

// Set is the targets.
type Set []Target

// Find returns the target of a kind.
func (s Set) Find(kind string) (Target, error) {
	for _, target := range s {
		if target.Kind() == kind {
			return target, nil
		}
	}
	return nil, fault.New(fault.Local, "the journal names the target %q, which this tokenjoin lacks", kind).
		Next("upgrade tokenjoin")
}

// Parse reads a token as a person pasted it or as mint printed it, and tells its kind from its shape. Blank or
// redacted text gives nil.
func (s Set) Parse(text secret.Value) (*Token, error) {
	if len(text.Reveal()) > source.MaxToken {
		return nil, source.TooLarge()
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
	for _, target := range s {
		if token, err := target.Parse(clean); !errors.Is(err, ErrOtherKind) {
			return token, err
		}
		kinds = append(kinds, target.Kind())
	}
	return nil, fault.New(fault.Usage, "%w (%s)", ErrNotAToken, strings.Join(kinds, ", ")).
		Next("copy the token again, from its first character to its last, with nothing else")
}

// IsToken reports whether text is a token of any kind.
func (s Set) IsToken(text string) bool {
	token, _ := s.Parse(secret.New(text))
	return token != nil
}

// Among returns a test for the tokens with the given digests.
func (s Set) Among(digests []string) func(text string) bool {
	return func(text string) bool {
		token, _ := s.Parse(secret.New(text))
		return token != nil && slices.Contains(digests, token.Digest())
	}
}
