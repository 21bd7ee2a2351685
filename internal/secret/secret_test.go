package secret_test

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const text = "hunter2"

type holder struct {
	Open   secret.Value
	hidden secret.Value
	inner  *secret.Value
}

func TestNoOutputShowsTheSecret(t *testing.T) {
	v := secret.New(text)
	for _, value := range []any{v, &v, holder{v, v, &v}, &holder{v, v, &v}, []secret.Value{v}, map[string]any{"k": v}} {
		var out strings.Builder
		for _, verb := range strings.Fields("%v %+v %#v %s %q %x %d %p %w %.3s %T") {
			fmt.Fprintf(&out, verb, value)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "k", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "k", value)
		if err := errors.Join(json.NewEncoder(&out).Encode(value), yaml.NewEncoder(&out).Encode(value)); err != nil {
			t.Fatal(err)
		}
		if s := out.String(); strings.Contains(s, text[:3]) || strings.Contains(s, hex.EncodeToString([]byte(text))) ||
			!strings.Contains(s, secret.Redacted) {
			t.Errorf("%T prints as %s", value, s)
		}
	}
}

func TestDecoding(t *testing.T) {
	for _, decode := range []func([]byte, any) error{json.Unmarshal, yaml.Unmarshal} {
		var h holder
		if err := decode([]byte(`{"open": "hunter2"}`), &h); err != nil || h.Open.Reveal() != text {
			t.Errorf("got %q, %v", h.Open.Reveal(), err)
		}
	}
}

// Journals on disk hold these digests, so their form cannot change.
func TestDigest(t *testing.T) {
	if got := secret.New("abc").
		Digest(); got != "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" {
		t.Error(got)
	}
	if got := (secret.Value{}).Digest(); got != "" {
		t.Error(got)
	}
}

func TestScrub(t *testing.T) {
	const token = "eyJjbGllbnRfbmFtZSI6Im1h+/YXMifQ=="
	for message, want := range map[string]string{
		"open /tmp/" + token + ": no such file": "open /tmp/[redacted]: no such file",
		`"` + token + `" and ` + token:          `"[redacted]" and [redacted]`,
		"/srv/keyJoin-production/web-1/token":   "/srv/keyJoin-production/web-1/token",
		"bad monkeyJump in eyJ":                 "bad monkeyJump in eyJ",
	} {
		if got := secret.Scrub(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
