package paste_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/paste"
)

func TestText(t *testing.T) {
	for _, data := range []string{
		"é\n", "é\r\n", "é\r", "\ufeffé\n", "\xff\xfe\xe9\x00\r\x00\n\x00", "\xfe\xff\x00\xe9\x00\n",
	} {
		if got := paste.Text([]byte(data)); got != "é\n" {
			t.Errorf("%q gives %q", data, got)
		}
	}
}

func TestToken(t *testing.T) {
	for text, want := range map[string]string{
		" \n# only a comment\n":                               "",
		"Client a certificate add token:\nAB\nCD\n":           "ABCD",
		"  “AB\u200b\\\n\u00a0CD”\x1a":                        "ABCD",
		"Client a token:\nAB\nClient b token:\nCD\n":          "ABCD",
		"\x1b[1;32mClient a token:\x1b[0m\n\x1b[200~AB\x1b[K": "AB",
		"\xff\xfeA\x00B\x00\n":                                "AB",
		"Client a token: AB Client b token: CD":               "ABClientbtoken:CD",
	} {
		if got := paste.Token(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}
