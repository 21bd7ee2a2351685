package ticket

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/join"
)

// Token describes the ticket to the engine. The details are the target's own names for its fields.
func (t Ticket) Token(details map[string]string) *join.Token {
	var pins []string
	for _, pin := range t.Route().Pins {
		sum := sha256.Sum256(pin)
		pins = append(pins, hex.EncodeToString(sum[:]))
	}
	details["ca_pin"] = strings.Join(pins, ",")
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return &join.Token{Kind: t.Kind, Text: t.Encode(), Details: details, Addresses: append([]string{}, t.Addresses...), Expires: t.Expires}
}
