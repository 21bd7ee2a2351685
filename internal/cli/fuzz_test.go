package cli

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// These are here because only the wiring knows every target and source. In an input, @@ stands for the canary,
// which the fuzzer then moves about whole.
const fuzzCanary = "c4nary.0f-a-secret-that-no-message-may-hold"

func withCanary(text string) string { return strings.ReplaceAll(text, "@@", fuzzCanary) }

func wantCleanRefusal(t *testing.T, err error) {
	t.Helper()
	if cause := fault.Of(err); cause.Class != fault.Usage || cause.Hint == "" ||
		strings.Contains(err.Error()+cause.Hint, fuzzCanary) {
		t.Fatalf("want a usage error with a next step and no secret, got %v (class %d, hint %q)", err, cause.Class,
			cause.Hint)
	}
}

// checkToken holds a token to having one text however it is pasted, since the journal knows it by that digest.
func checkToken(t *testing.T, text string) *target.Token {
	t.Helper()
	targets := new(app).targets()
	token, err := targets.Parse(secret.New(text))
	if err != nil {
		wantCleanRefusal(t, err)
		return nil
	} else if token == nil {
		return nil
	}
	if _, err := json.Marshal(token); err != nil {
		t.Fatalf("inspect could not print it: %v", err)
	}
	own := token.Text.Reveal()
	for _, pasted := range []string{own, "\ufeff '" + own + "'\r\n"} {
		again, err := targets.Parse(secret.New(pasted))
		if len(pasted) <= source.MaxToken &&
			(err != nil || again == nil || again.Kind != token.Kind || !again.Text.Equal(token.Text)) {
			t.Fatalf("%q is read as %q, and that as %v (%v)", text, own, again, err)
		}
	}
	return token
}

func FuzzToken(f *testing.F) {
	for _, seed := range []string{
		"", "@@", "hvs.@@", "s.short", "0b5e7b8c-1f0a-4c7e-9d53-2a6f8e4b1c90", "eyJhIjoxfQ.eyJleHAiOjF9.@@",
		"tj1.consul.@@",
		"# note\nClient web certificate add token:\n\x1b[1meyJ9\x1b[0m", "\xff\xfeh\x00v\x00s\x00.\x00",
		ticket.Ticket{Kind: "consul", Secret: secret.New(fuzzCanary), Name: "web"}.Encode().Reveal(),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { checkToken(t, withCanary(text)) })
}

// Mutating a token's text seldom gets past its base64 or its checksum, so the next three mutate what is inside.
func FuzzLXDToken(f *testing.F) {
	f.Add(`{"client_name":"web","fingerprint":"` + strings.Repeat("ab", 32) +
		`","addresses":["10.0.0.1:8443"],"secret":"@@","expires_at":"2030-01-01T00:00:00+02:00","type":"Client certificate"}`)
	f.Add(`{"server_name":"member","secret":"@@"} x`)
	f.Fuzz(func(t *testing.T, fields string) {
		data := []byte(withCanary(fields))
		padded, bare := checkToken(t, base64.StdEncoding.EncodeToString(data)),
			checkToken(t, base64.RawURLEncoding.EncodeToString(data))
		if padded != nil && (bare == nil || !bare.Text.Equal(padded.Text)) {
			t.Fatal("the two kinds of base64 give different tokens")
		}
	})
}

func FuzzJWT(f *testing.F) {
	f.Add(`{"iss":"platform","sub":"web","exp":1900000000}`)
	f.Add(`{"exp":249999999999.9,"aud":["@@"]}`)
	f.Fuzz(func(t *testing.T, claims string) {
		const signature = "c2lnbmF0dXJlLW9mLXRoZS1wbGF0Zm9ybQ"
		text := "eyJhbGciOiJFUzI1NiJ9." + base64.RawURLEncoding.EncodeToString([]byte(withCanary(claims))) + "." +
			signature
		if token := checkToken(t, text); token != nil && (token.Kind != target.Bare || token.Text.Reveal() != text) {
			t.Fatalf("its signature would no longer hold: %q", token.Text.Reveal())
		}
	})
}

func FuzzTicketFields(f *testing.F) {
	f.Add(uint8(0), "auto-config", "web", "10.0.0.1", []byte{0x30, 0}, []byte(nil))
	f.Add(uint8(1), "", "", "vault:8200", []byte(nil),
		[]byte(`{"path":"auth/approle/role/web/secret-id","role_id":"r"}`))
	f.Add(uint8(2), "client", "web", "", []byte(nil), []byte(`{"servers":["a:4647"],"tls":true}`))
	f.Add(uint8(2), "one-time+receipt", "", "", []byte(nil),
		[]byte(`{"id":"0b5e7b8c-1f0a-4c7e-9d53-2a6f8e4b1c90","index":7}`))
	f.Fuzz(func(t *testing.T, kind uint8, mode, name, address string, ca, extra []byte) {
		minted := ticket.Ticket{
			Kind: []string{"consul", "vault", "nomad"}[kind%3], Mode: mode, Secret: secret.New(fuzzCanary),
			Name: name, Addresses: []string{address}, CAs: [][]byte{ca}, Extra: extra,
		}
		token := checkToken(t, minted.Encode().Reveal())
		if token == nil {
			return
		}
		if token.Kind != minted.Kind || !token.Text.Equal(minted.Encode()) ||
			strings.Contains(fmt.Sprintf("%+v", token), fuzzCanary) {
			t.Fatalf("the ticket has changed, or shows its secret: %+v", token)
		}
	})
}

func addConfigs(f *testing.F, indent func(string) string) {
	for _, seed := range []string{
		"joins:\n  a: &base {out: /a, lxd: {remote: host, project: p}, addresses: ['[::1]:1'], source: {lxd: " +
			"user.k}}\n  b: {<<: *base, after: [a], run: [[x, y]], restart: []}",
		"joins: {c: {consul: {node: n, auto_encrypt: true, login: {method: m, jwt_file: /j}}, source: {metadata: " +
			"ec2/tags/k}}}\nmetadata: {cloud: gce, address: 'h:1'}",
		"joins: {v: {vault: {read: {a: b/c}, aws: {role: r}}, files: [{path: /f, mode: 0640, format: env, values: " +
			"{A: '{{.token}}'}}]}}",
		"token: @@\njoins: {n: {token: '@@', nomad: {servers: [a]}, source: {credential: c}}}",
		"joins: {a: {owner: *@@}}", "@@: 1", "joins: {a: {out: !!binary @@, consul: {auto_encrypt: @@}}}",
		"joins: &a {a: *a}",
	} {
		f.Add(indent(seed))
	}
}

// checkConfig holds a config that loads to what the engine takes for granted.
func checkConfig(t *testing.T, doc config.Document) (stored []byte) {
	t.Helper()
	schema := func() config.Schema { return new(app).engine(new(guestFlags)).Schema() }
	joins, err := config.Load(schema(), doc)
	if err != nil {
		wantCleanRefusal(t, err)
		return nil
	}
	for _, j := range joins {
		if err := errors.Join(config.CheckName(j.Name), j.Validate()); err != nil || len(joins) > config.MaxJoins {
			t.Fatalf("%d joins were accepted, with %v", len(joins), err)
		}
	}
	// The same config may arrive by two sources.
	if twice, err := config.Load(schema(), doc, doc); err != nil || !reflect.DeepEqual(twice, joins) {
		t.Fatalf("%+v, given twice, is %+v (%v)", joins, twice, err)
	}
	if stored, err = json.Marshal(joins); err != nil {
		t.Fatalf("the journal could not hold it: %v", err)
	}
	return stored
}

func FuzzConfig(f *testing.F) {
	addConfigs(f, func(text string) string { return text })
	f.Fuzz(func(t *testing.T, text string) {
		checkConfig(t, config.Document{Origin: "config", Data: []byte(withCanary(text))})
	})
}

func FuzzConfigBlock(f *testing.F) {
	addConfigs(f, func(text string) string {
		return "#cloud-config\npassword: x\ntokenjoin:\n  " + strings.ReplaceAll(text, "\n", "\n  ")
	})
	f.Fuzz(func(t *testing.T, text string) {
		block, err := config.FindBlock(config.Document{Origin: "user-data", Data: []byte(withCanary(text))})
		if err != nil {
			wantCleanRefusal(t, err)
		}
		if block == nil {
			return
		}
		stored, tokens := checkConfig(t, block.Config), 0
		for _, token := range block.Tokens {
			tokens += strings.Count(token.Text.Reveal(), fuzzCanary)
		}
		// Without an alias, text that went to a token is nowhere else.
		if tokens == strings.Count(text, "@@") && !strings.Contains(text, "*") &&
			strings.Contains(string(stored), fuzzCanary) {
			t.Fatalf("a token would reach the journal: %s", stored)
		}
	})
}
