// Package ticket is the one-line token that `tokenjoin mint` makes for servers whose own tokens do not say
// where the server is or how to prove it.
//
// The text is "tj1.KIND.BODY". BODY is unpadded base64url of fields, each a tag byte, a uvarint length and
// that many bytes, and then the CRC-32 of KIND and the fields. A reader skips tags that it does not know.
package ticket

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Prefix opens every ticket.
const Prefix = "tj1."

// Why text is not a ticket.
var (
	ErrOtherKind = errors.New("not a ticket of this kind")
	ErrDamaged   = errors.New("ticket is truncated or damaged")
)

// Ticket is a secret, and all that is needed to spend it.
type Ticket struct {
	Kind string
	// Mode says what the secret is, where a kind has several.
	Mode      string
	Secret    secret.Value
	Addresses []string
	// Pins are the public keys of the CAs that may sign for the server, in PKIX form. A hash would not do:
	// servers rarely send their CA. Without any, the system's roots apply.
	Pins [][]byte
	// CAs are whole certificates in DER, where a client on the machine will need them. They serve as pins too.
	CAs [][]byte
	// ServerName is accepted in the server's certificate in place of the address's host.
	ServerName string
	// Name is whom the ticket is for, and Realm is where: a datacenter, a namespace or a region.
	Name, Realm string
	// Issued and Expires are by the operator's side, and only the server enforces the second.
	Issued, Expires time.Time
	// Extra is the target's own, and is not secret.
	Extra []byte
}

const (
	tagMode = iota + 1
	tagSecret
	tagAddress
	tagPin
	tagServerName
	tagName
	tagRealm
	tagIssued
	tagExpires
	tagExtra
	tagCA
)

// Encode returns the ticket's text.
func (t Ticket) Encode() secret.Value {
	var body []byte
	put := func(tag byte, value string) {
		if value != "" {
			body = append(binary.AppendUvarint(append(body, tag), uint64(len(value))), value...)
		}
	}
	putTime := func(tag byte, when time.Time) {
		if !when.IsZero() {
			put(tag, string(binary.AppendVarint(nil, when.Unix())))
		}
	}
	put(tagMode, t.Mode)
	put(tagSecret, t.Secret.Reveal())
	for _, address := range t.Addresses {
		put(tagAddress, address)
	}
	for _, pin := range t.Pins {
		put(tagPin, string(pin))
	}
	put(tagServerName, t.ServerName)
	put(tagName, t.Name)
	put(tagRealm, t.Realm)
	putTime(tagIssued, t.Issued)
	putTime(tagExpires, t.Expires)
	put(tagExtra, string(t.Extra))
	for _, ca := range t.CAs {
		put(tagCA, string(ca))
	}
	body = binary.BigEndian.AppendUint32(body, checksum(t.Kind, body))
	return secret.New(Prefix + t.Kind + "." + base64.RawURLEncoding.EncodeToString(body))
}

func checksum(kind string, fields []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(kind)), crc32.IEEETable, fields)
}

// Parse reads a ticket of the given kind, and gives [ErrOtherKind] for any other text.
func Parse(kind string, text secret.Value) (*Ticket, error) {
	encoded, ok := strings.CutPrefix(text.Reveal(), Prefix+kind+".")
	if !ok {
		return nil, ErrOtherKind
	}
	t := &Ticket{Kind: kind}
	body, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	end := len(body) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(body[end:]) != checksum(kind, body[:end]) ||
		!t.read(body[:end]) || t.Secret.Empty() {
		return nil, fault.New(fault.Usage, "the %s %w (%d characters)", kind, ErrDamaged, len(text.Reveal())).
			Next("copy the whole line again, with nothing else, or mint another with `tokenjoin mint %s`", kind)
	}
	return t, nil
}

func (t *Ticket) read(fields []byte) bool {
	for len(fields) > 0 {
		tag := fields[0]
		size, n := binary.Uvarint(fields[1:])
		if n <= 0 || size > uint64(len(fields)-1-n) {
			return false
		}
		fields = fields[1+n:]
		t.set(tag, fields[:size])
		fields = fields[size:]
	}
	return true
}

func (t *Ticket) set(tag byte, value []byte) {
	seconds, _ := binary.Varint(value)
	// JSON cannot carry a year past 9999.
	when := time.Unix(min(max(seconds, 0), 250_000_000_000), 0).UTC()
	switch tag {
	case tagMode:
		t.Mode = string(value)
	case tagSecret:
		t.Secret = secret.New(string(value))
	case tagAddress:
		t.Addresses = append(t.Addresses, string(value))
	case tagPin:
		t.Pins = append(t.Pins, value)
	case tagServerName:
		t.ServerName = string(value)
	case tagName:
		t.Name = string(value)
	case tagRealm:
		t.Realm = string(value)
	case tagIssued:
		t.Issued = when
	case tagExpires:
		t.Expires = when
	case tagCA:
		t.CAs = append(t.CAs, value)
	case tagExtra:
		t.Extra = value
	}
}

// NodeMeta is a key that a guest puts in the metadata of a node whose agent has spent the token, since the server keeps
// no other sign that tokenjoin joined it.
const NodeMeta = "tokenjoin"
