package tickets

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrJWT means that text begins as a JWT and is not one.
var ErrJWT = errors.New("the JWT is truncated or damaged")

// NomadClientRole tells a Nomad client from an ACL token, so that neither replaces the other.
const NomadClientRole = "client"

// ParseJWT recognises a bare JWT. Its claims are read only to be shown: the server is what verifies them.
func ParseJWT(text secret.Value) (*target.Token, error) {
	parts := strings.Split(text.Reveal(), ".")
	if !strings.HasPrefix(parts[0], "ey") || len(parts) < 3 {
		return nil, target.ErrOtherKind
	}
	var claims struct {
		Issuer  string  `json:"iss"`
		Subject string  `json:"sub"`
		Expiry  float64 `json:"exp"`
	}
	if _, err := ticket.DecodeJWT(text.Reveal(), &claims); err != nil || parts[2] == "" {
		return nil, fault.New(fault.Usage, "%w", ErrJWT).Next("copy the whole token again, with nothing else")
	}
	token := &target.Token{
		Kind: target.Bare, Text: text, Addresses: []string{},
		Details: map[string]string{"type": "jwt", "issuer": claims.Issuer, "subject": claims.Subject},
	}
	if (ticket.NomadClaims{Subject: claims.Subject}).Introduces() {
		token.Role = NomadClientRole
	}
	if claims.Expiry > 0 && claims.Expiry < 250e9 {
		token.Expires = time.Unix(int64(claims.Expiry), 0).UTC()
	}
	return token, nil
}

// ReadJWT returns the JWT for a login: the join's token if it has one, or else the platform's file.
func ReadJWT(fs *disk.FS, token *target.Token, path string) (secret.Value, error) {
	if token != nil {
		return token.Text, nil
	}
	var data []byte
	if path != "" {
		var err error
		if data, err = fs.ReadIfPresent(path, source.MaxToken); err != nil {
			return secret.Value{}, err
		}
	}
	jwt := secret.New(paste.Token(string(data)))
	if jwt.Empty() {
		return jwt, fault.New(fault.NoToken, "no JWT found in %s", cmp.Or(path, "any source")).
			Next("check that the platform has written it")
	}
	return jwt, nil
}
