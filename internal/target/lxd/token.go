package lxd

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Errors that callers and tests tell apart.
var (
	ErrTruncated   = errors.New("the LXD token is truncated or damaged")
	ErrTrailing    = errors.New("the LXD token is followed by other text")
	ErrMemberToken = errors.New("this token adds a member to an LXD cluster, not a client")
)

// token is a trust token without its secret in the open.
type token struct {
	text        secret.Value
	fingerprint string
	addresses   []string
	fields      api.CertificateAddToken
}

// identity reports whether the token activates a pending identity, as opposed to adding a certificate.
func (t *token) identity() bool { return t.fields.Type != "" }

// Parse implements [join.Target].
func (Target) Parse(text secret.Value) (*join.Token, error) {
	t, err := decodeToken(text)
	if err != nil {
		return nil, err
	}
	warmUp()
	details := map[string]string{"name": t.fields.ClientName, "fingerprint": t.fingerprint, "type": "certificate"}
	if t.identity() {
		details["type"] = "identity"
	}
	return &join.Token{Kind: kind, Text: t.text, Details: details, Addresses: t.addresses, Expires: t.fields.ExpiresAt}, nil
}

// decodeToken is more forgiving than shared.CertificateTokenDecode, which wants padding and an address.
func decodeToken(text secret.Value) (*token, error) {
	// "ey" is how base64 starts a JSON object. A JWT starts so too, but has dots.
	encoded := text.Reveal()
	if !strings.HasPrefix(encoded, "ey") || strings.Count(encoded, ".") >= 2 {
		return nil, join.ErrOtherKind
	}
	const again = "copy the whole token again; `lxc config trust list-tokens` on the host shows it"
	body, rest, _ := strings.Cut(strings.NewReplacer("-", "+", "_", "/").Replace(encoded), "=")
	data, err := base64.RawStdEncoding.DecodeString(body)

	var fields struct {
		api.CertificateAddToken
		ServerName string `json:"server_name"`
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	switch {
	case decoder.Decode(&fields) != nil:
		return nil, fault.New(fault.Usage, "%w (%d characters)", ErrTruncated, len(encoded)).Next(again)
	case err != nil || strings.Trim(rest, "=") != "" || len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return nil, fault.New(fault.Usage, "%w", ErrTrailing).Next("keep one token there, and nothing else")
	case fields.ServerName != "" && fields.ClientName == "":
		return nil, fault.New(fault.Usage, "%w", ErrMemberToken).Next("mint one with `lxc config trust add --name NAME`")
	case fields.ClientName == "" || fields.Secret == "" || !isFingerprint(fields.Fingerprint):
		return nil, fault.New(fault.Usage, "%w: its name, secret or fingerprint is missing", ErrTruncated).Next(again)
	}
	t := &token{
		text:        secret.New(base64.StdEncoding.EncodeToString(data)),
		fingerprint: strings.ToLower(fields.Fingerprint),
		addresses:   append([]string{}, fields.Addresses...),
		fields:      fields.CertificateAddToken,
	}
	t.fields.Secret = ""
	return t, nil
}

// wire returns the token as the server must get it. A server cannot decode one that lists no address, though
// it only ever checks the secret, so such a token is given the address in use.
func (t *token) wire(address string) (string, error) {
	if len(t.addresses) > 0 {
		return t.text.Reveal(), nil
	}
	data, err := base64.StdEncoding.DecodeString(t.text.Reveal())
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
