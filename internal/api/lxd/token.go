package lxd

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrNotAToken   = errors.New("not an LXD token")
	ErrTruncated   = errors.New("the LXD token is truncated or damaged")
	ErrTrailing    = errors.New("the LXD token is followed by other text")
	ErrMemberToken = errors.New("this token adds a member to an LXD cluster, not a client")
)

// Token is a trust token without its secret in the open.
type Token struct {
	Text        secret.Value
	Fingerprint string
	Addresses   []string
	Fields      api.CertificateAddToken
	// NewKey is set by `mint lxd --rotate`: the client is to spend the token on a new key, though its old one is
	// trusted. Servers and stock clients ignore the field.
	NewKey bool
	// Recipient is the instance that `mint lxd` left the token in, if that has a network device.
	Recipient Recipient
}

// Recipient tells an instance from a copy that was made while it held a token.
type Recipient struct {
	Name string `json:"name"`
	// Hardware are its MAC addresses.
	Hardware []string `json:"hwaddrs"`
}

// Identity reports whether the token activates a pending identity, as opposed to adding a certificate.
func (t *Token) Identity() bool { return t.Fields.Type != "" }

// DecodeToken is more forgiving than shared.CertificateTokenDecode, which wants padding and an address.
func DecodeToken(text secret.Value) (*Token, error) {
	// "ey" is how base64 starts a JSON object. A JWT starts so too, but has dots.
	encoded := text.Reveal()
	if !strings.HasPrefix(encoded, "ey") || strings.Count(encoded, ".") >= 2 {
		return nil, ErrNotAToken
	}
	const again = "copy the whole token again; `lxc config trust list-tokens` on the host shows it"
	body, rest, _ := strings.Cut(strings.NewReplacer("-", "+", "_", "/").Replace(encoded), "=")
	data, err := base64.RawStdEncoding.DecodeString(body)

	var fields struct {
		api.CertificateAddToken
		ServerName string    `json:"server_name"`
		NewKey     bool      `json:"tokenjoin_new_key"`
		Recipient  Recipient `json:"tokenjoin_instance"`
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	switch {
	case decoder.Decode(&fields) != nil:
		return nil, fault.New(fault.Usage, "%w (%d characters)", ErrTruncated, len(encoded)).Next(again)
	case err != nil || strings.Trim(rest, "=") != "" || len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return nil, fault.New(fault.Usage, "%w", ErrTrailing).Next("keep one token there, and nothing else")
	case fields.ServerName != "" && fields.ClientName == "":
		return nil, fault.New(fault.Usage, "%w", ErrMemberToken).
			Next("mint one with `lxc config trust add --name NAME`")
	case fields.ClientName == "" || fields.Secret == "" || !IsFingerprint(fields.Fingerprint):
		return nil, fault.New(fault.Usage, "%w: its name, secret or fingerprint is missing", ErrTruncated).Next(again)
	}
	t := &Token{
		Text:        secret.New(base64.StdEncoding.EncodeToString(data)),
		Fingerprint: strings.ToLower(fields.Fingerprint),
		Addresses:   append([]string{}, fields.Addresses...),
		Fields:      fields.CertificateAddToken,
		NewKey:      fields.NewKey,
		Recipient:   fields.Recipient,
	}
	t.Fields.Secret = ""
	return t, nil
}

// Wire returns the token as the server must get it. A server cannot decode one that lists no address, though
// it only ever checks the secret, so such a token is given the address in use.
func (t *Token) Wire(address string) (string, error) {
	if len(t.Addresses) > 0 {
		return t.Text.Reveal(), nil
	}
	data, err := base64.StdEncoding.DecodeString(t.Text.Reveal())
	if err != nil {
		return "", err
	}
	var fields api.CertificateAddToken
	if err := json.Unmarshal(data, &fields); err != nil {
		return "", ErrTruncated
	}
	fields.Addresses = []string{address}
	return fields.String(), nil
}

// IsFingerprint reports whether text is a whole SHA-256 sum in hex.
func IsFingerprint(text string) bool {
	sum, err := hex.DecodeString(text)
	return err == nil && len(sum) == sha256.Size
}

// CleanFingerprint takes the colons and capitals out of a fingerprint, as openssl prints one.
func CleanFingerprint(text string) string { return strings.ToLower(strings.ReplaceAll(text, ":", "")) }
