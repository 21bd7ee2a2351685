package ticket

import (
	"errors"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// DecodeJWT reads a JWT's claims, and returns the id of the key that signed it. It verifies nothing, and so takes
// any algorithm: judging a JWT is for the server.
func DecodeJWT(text string, claims any) (keyID string, err error) {
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.RS256})
	if other, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		token, err = jwt.ParseSigned(text, []jose.SignatureAlgorithm{other.Got})
	}
	if err != nil {
		return "", err
	}
	return token.Headers[0].KeyID, token.UnsafeClaimsWithoutVerification(claims)
}
