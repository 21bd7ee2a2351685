package tickets

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func FuzzParseJWT(f *testing.F) {
	f.Add("eyJhIjoxfQ.eyJleHAiOjFlMzAwfQ.c2ln")
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseJWT(secret.New(text)); err == nil && token.Expires.Year() > 9999 {
			t.Errorf("expires %v, which JSON cannot hold", token.Expires)
		}
	})
}
