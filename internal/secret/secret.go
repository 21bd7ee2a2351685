// Package secret holds text that must never be printed by accident.
package secret

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
)

// Redacted is what stands in for a secret in any output.
const Redacted = "[redacted]"

// Value is a secret. It prints as [Redacted] in fmt, slog, JSON and YAML.
type Value struct {
	// fmt cannot call Format on a Value in an unexported field. It then prints this pointer as an address.
	text *string
}

// New wraps text.
func New(text string) Value { return Value{&text} }

// Reveal returns the text. Its callers are the only places where a secret can get out.
func (v Value) Reveal() string {
	if v.text == nil {
		return ""
	}
	return *v.text
}

// Empty reports whether there is no text.
func (v Value) Empty() bool { return v.Reveal() == "" }

// Digest identifies the secret without giving it away. An empty secret has an empty digest.
func (v Value) Digest() string {
	if v.Empty() {
		return ""
	}
	sum := sha256.Sum256([]byte(v.Reveal()))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// Format implements [fmt.Formatter] for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Redacted) }

// LogValue implements [slog.LogValuer].
func (Value) LogValue() slog.Value { return slog.StringValue(Redacted) }

// MarshalText serves the JSON and YAML encoders.
func (Value) MarshalText() ([]byte, error) { return []byte(Redacted), nil }

// UnmarshalText serves the JSON and YAML decoders.
func (v *Value) UnmarshalText(text []byte) error {
	*v = New(string(text))
	return nil
}
