package paste_test

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"github.com/tokenjoin/tokenjoin/internal/paste"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\r\nb\r", "\ufeffé😀", "\xfe\xff\x00a\xd8", "# c\ntoken: \x1b[0;1m'x'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(paste.Text([]byte(text)), "\r") ||
			strings.ContainsFunc(paste.Token(text), unicode.IsSpace) {
			t.Fatal("a line end or a blank is left")
		}
		valid := string([]rune(text))
		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			var wide []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + valid)) {
				wide = order.AppendUint16(wide, unit)
			}
			if got, want := paste.Text(wide), paste.Text([]byte(valid)); got != want {
				t.Fatalf("%v UTF-16 gives %q, and UTF-8 %q", order, got, want)
			}
		}
	})
}

// FuzzToken puts the clutter that each byte of mess chooses after a character of the token.
func FuzzToken(f *testing.F) {
	clutter := []string{
		"", " ", "\r\n", "\\\n", "'", "”", "\u200b", "\u00a0", "\x1b[1;31m", "\n # a comment\n", "\x00",
	}
	f.Add([]byte("a token of some length"), []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10})
	f.Fuzz(func(t *testing.T, content, mess []byte) {
		token, pasted := base64.StdEncoding.EncodeToString(content), "Client web certificate add token:"
		for i, r := range token {
			if pasted += string(r); i < len(mess) {
				pasted += clutter[int(mess[i])%len(clutter)]
			}
		}
		if got := paste.Token(pasted); got != token {
			t.Fatalf("%q gives %q", pasted, got)
		}
	})
}
