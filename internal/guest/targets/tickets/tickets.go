// Package tickets describes tickets and bare JWTs to the engine.
package tickets

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// Parse is [ticket.Parse], with the engine's error for text of another kind.
func Parse(kind string, text secret.Value) (*ticket.Ticket, error) {
	t, err := ticket.Parse(kind, text)
	if errors.Is(err, ticket.ErrOtherKind) {
		return nil, target.ErrOtherKind
	}
	return t, err
}

// Token describes the ticket to the engine. The details are the target's own names for its fields.
func Token(t *ticket.Ticket, details map[string]string) *target.Token {
	var pins []string
	for _, pin := range t.Route().Pins {
		sum := sha256.Sum256(pin)
		pins = append(pins, hex.EncodeToString(sum[:]))
	}
	details["ca_pin"] = strings.Join(pins, ",")
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return &target.Token{
		Kind: t.Kind, Text: t.Encode(), Details: details,
		Addresses: append([]string{}, t.Addresses...), Expires: t.Expires,
	}
}
