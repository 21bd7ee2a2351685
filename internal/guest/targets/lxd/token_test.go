package lxd

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/canonical/lxd/shared"
	"github.com/canonical/lxd/shared/api"
	"pgregory.net/rapid"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

var tokenSecret = strings.Repeat("5ec2e7", 10)

// seeded checks a property on the same cases in every run, unless -rapid.seed asks for others.
func seeded(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := errors.Join(seed.Set("1"), flag.Set("rapid.nofailfile", "true")); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, property)
}

func minted(name string, addresses ...string) string {
	fields := api.CertificateAddToken{
		ClientName: name, Fingerprint: strings.Repeat("ab", 32), Addresses: addresses, Secret: tokenSecret,
	}
	return fields.String()
}

func parsePasted(text string) (*target.Token, error) {
	return target.Set{Target{}}.Parse(secret.New(text))
}

func TestEveryWayOfPastingGivesTheSameToken(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		oneOf := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
		name := rapid.StringN(1, 20, -1).Draw(t, "name")
		want := minted(name, "[fd00::1]:8443")
		text := strings.TrimRight(want, oneOf("lost padding", "", "="))
		if rapid.Bool().Draw(t, "URL alphabet") {
			text = strings.NewReplacer("+", "-", "/", "_").Replace(text)
		}
		var lines []string
		for line := range slices.Chunk([]byte(text), rapid.IntRange(1, 400).Draw(t, "width")) {
			lines = append(lines, string(line))
		}
		mark := oneOf("quotes", "", `"`, "'", "`", "\n```\n", "”")
		text = oneOf("heading", "", " \t\n", "# for maas\n", "Client maas certificate add token:\n",
			"Client maas certificate add token: ",
			"TLS identity \"tls/maas\" (1234) pending identity token:\n") +
			mark + strings.Join(lines, oneOf("wrap", "\n", " ", "\n    ", " \\\n", "\u200b")) +
			mark + oneOf("end", "", "\n", " \n\n", "\u00a0")
		text = strings.ReplaceAll(text, "\n", oneOf("line end", "\n", "\r\n", "\r"))
		switch oneOf("encoding", "UTF-8", "BOM", "UTF-16") {
		case "BOM":
			text = "\ufeff" + text
		case "UTF-16":
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
			text = string(data)
		}
		if got, err := parsePasted(text); err != nil || got.Text.Reveal() != want || got.Details["name"] != name {
			t.Fatalf("%q gives %+v, %v", text, got, err)
		}
	})
}

func TestEveryTruncationIsRefusedWithoutAnEcho(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		whole := strings.TrimRight(minted(rapid.StringN(1, 20, -1).Draw(t, "name"), "host:8443"), "=")
		for n := 1; n < len(whole); n++ {
			for _, part := range []string{whole[:n], whole[n:]} {
				_, err := parsePasted(part)
				if !fault.Is(err, fault.Usage) ||
					!errors.Is(err, lxdapi.ErrTruncated) && !errors.Is(err, target.ErrNotAToken) {
					t.Fatalf("%q gives %v", part, err)
				}
				said := err.Error() + fault.Of(err).Hint
				if strings.Contains(said, tokenSecret[:6]) || len(part) >= 8 && strings.Contains(said, part[:8]) {
					t.Fatalf("%q is echoed in %q", part, said)
				}
			}
		}
	})
}

func TestTextThatIsNotOneClientToken(t *testing.T) {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	cases := map[string]error{
		encode(`{"server_name":"n2","secret":"s"}`):                   lxdapi.ErrMemberToken,
		encode(`{"client_name":"a","secret":"s","fingerprint":"ab"}`): lxdapi.ErrTruncated,
		"eyJhIjoxfQ.eyJhIjoxfQ.c2ln":                                  target.ErrNotAToken,
	}
	for _, name := range []string{"a", "ab", "abc"} { // one for each length of padding
		for _, extra := range []string{"\n" + minted("b"), " thanks", ";"} {
			cases[minted(name)+extra] = lxdapi.ErrTrailing
		}
	}
	for text, want := range cases {
		if _, err := parsePasted(text); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", text, err, want)
		}
	}
}

func TestParsedTokenPrintsNoSecret(t *testing.T) {
	text := minted("maas", "host:8443")
	public, err := parsePasted(text)
	private, _ := lxdapi.DecodeToken(secret.New(text))
	data, _ := json.Marshal(public)
	out := fmt.Sprintf("%+v %+v %s", public, private, data)
	if err != nil || strings.Contains(out, tokenSecret) || strings.Contains(out, text) {
		t.Error(out, err)
	}
}

func TestTokenWithNoAddressIsSentInAFormThatLXDDecodes(t *testing.T) {
	token, err := lxdapi.DecodeToken(secret.New(minted("maas")))
	if err != nil {
		t.Fatal(err)
	}
	text, _ := token.Wire("host:8443")
	if got, err := shared.CertificateTokenDecode(text); err != nil || got.Secret != tokenSecret {
		t.Errorf("got %+v, %v", got, err)
	}
}
