package edit_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver/edit"
)

const (
	head  = edit.Header
	joins = head + "tokenjoin:\n  joins:\n"
	added = "tokenjoin:\n  joins:\n    \"web\":\n      token: \"NEW\""
	own   = "# é, mine\nx: &a {mode: 0644, on: yes}  # why\ny: *a\nz: |+\n  tokenjoin:\n\n"
)

// asSaved runs a test for each way in which editors save a file.
func asSaved(t *testing.T, name string, test func(t *testing.T, save func(string) string)) {
	for way, save := range map[string]func(string) string{
		"LF":   func(s string) string { return s },
		"CR":   func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"CRLF": func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
	} {
		t.Run(name+"/"+way, func(t *testing.T) { test(t, save) })
	}
}

func TestPutAndTakeChangeNothingElse(t *testing.T) {
	// An empty taken means the text as it was before.
	for name, c := range map[string]struct{ before, after, taken string }{
		"header":           {head, head + added + "\n", ""},
		"own text":         {head + own, head + own + added + "\n", ""},
		"no final newline": {head + "a: 1", head + "a: 1\n" + added, ""},
		"open scalar":      {head + "a: |\n  b", head + added + "\na: |\n  b", ""},
		"markers":          {head + "---\na: 1\n...\n", head + "---\n" + added + "\na: 1\n...\n", ""},
		"only a marker":    {head + "---\n", head + "---\n" + added + "\n", ""},
		"line separator":   {head + "a: \"b\u2028c\"\n", head + "a: \"b\u2028c\"\n" + added + "\n", ""},
		"jinja": {
			"## template: jinja\n" + head + "a: {{ v1.x }}\n",
			"## template: jinja\n" + head + "a: {{ v1.x }}\n" + added + "\n", "",
		},
		"another join": {
			joins + "     # db\n     db: {token: x}\nb: 1\n",
			joins + "     \"web\":\n       token: \"NEW\"\n     # db\n     db: {token: x}\nb: 1\n", "",
		},
		"settings": {
			joins + "    db: &d {out: /a}\n    web: # mine\n        <<: *d\n",
			joins + "    db: &d {out: /a}\n    web: # mine\n        token: \"NEW\"\n        <<: *d\n", "",
		},
		"flow": {
			joins + "    {é: {}, web: {out: /a}}\n", joins + "    {é: {}, web: {\"token\": \"NEW\", out: /a}}\n", "",
		},
		"json": {
			head + `{"a":1}`, head + `{"tokenjoin": {"joins": {"web": {"token": "NEW"}}}, "a":1}`, "",
		},
		"empty block": {head + "a: 1\ntokenjoin:\n", head + "a: 1\n" + added + "\n", head + "a: 1\n"},
		"null":        {joins + "    web: ~\n", joins + "    web: {\"token\": \"NEW\"}\n", head},
		"blank token": {joins + "    web:\n      token:\n", joins + "    web:\n      token: \"NEW\"\n", head},
		"old token": {
			joins + "    web:\n      token: 'o''ld' # note\n      out: /a\n",
			joins + "    web:\n      token: \"NEW\" # note\n      out: /a\n",
			joins + "    web:\n      # note\n      out: /a\n",
		},
		"folded token": {
			joins + "    web:\n      token: >-\n        ol\n        d\na: 1\n",
			joins + "    web:\n      token: \"NEW\"\na: 1\n", head + "a: 1\n",
		},
		"last in flow": {
			joins + "    web: {out: /a, token: old}\n", joins + "    web: {out: /a, token: \"NEW\"}\n",
			joins + "    web: {out: /a}\n",
		},
	} {
		asSaved(t, name, func(t *testing.T, save func(string) string) {
			got, _, err := edit.Put(save(c.before), "web", "NEW")
			if err != nil || got != save(c.after) {
				t.Fatalf("put gave %q, %v; want %q", got, err, save(c.after))
			}
			if same, err := edit.Take(got, "web", "OTHER"); err != nil || same != got {
				t.Errorf("taking another token gave %q, %v", same, err)
			}
			want := c.taken
			if want == "" {
				want = c.before
			}
			if got, err = edit.Take(got, "web", "NEW"); err != nil || got != save(want) {
				t.Errorf("take gave %q, %v; want %q", got, err, save(want))
			}
		})
	}
}

func TestDefaultTokenIsReplacedWhereItStands(t *testing.T) {
	got, replaced, err := edit.Put(head+"tokenjoin:\n  token: old\n", "default", "NEW")
	if err != nil || !replaced || got != head+"tokenjoin:\n  token: \"NEW\"\n" {
		t.Errorf("got %q, %v, %v", got, replaced, err)
	}
}

func TestPutRefuses(t *testing.T) {
	for name, text := range map[string]string{
		"script":        "#!/bin/sh\necho c4nary\n",
		"MIME":          "Content-Type: multipart/mixed; boundary=b\n\n--b\n",
		"gzip":          "\x1f\x8b\x08\x00",
		"UTF-16":        "\xff\xfe#\x00c\x00",
		"archive":       "#cloud-config-archive\n- a\n",
		"include":       "#include\nhttps://example.com\n",
		"no header":     "a: 1\n",
		"Jinja":         "## template: jinja\n" + head + "{% if a %}\nb: 1\n{% endif %}\n",
		"broken":        head + "a: *c4nary\n",
		"two documents": head + "a: 1\n---\nb: 1\n",
		"list":          head + "- a\n",
		"text block":    head + "tokenjoin: c4nary\n",
		"alias":         joins + "    db: &d {out: /a}\n    default: *d\n",
		"anchor":        joins + "    default: &d {out: /a}\n    db: {<<: *d}\n",
		"inherited":     head + "x: &x {default: {out: /a}}\ntokenjoin:\n  joins:\n    <<: *x\n",
		"two tokens":    joins + "    default: {token: a}\n  token: b\n",
		"repeated key":  joins + "    db: {}\n    db: {}\n",
	} {
		_, _, err := edit.Put(text, "default", "NEW")
		if !errors.Is(err, edit.ErrUnmergeable) || !fault.Is(err, fault.Usage) || fault.Of(err).Hint == "" ||
			strings.Contains(err.Error(), "c4nary") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestMixedLineEndsStay(t *testing.T) {
	for _, text := range []string{head + "a: 1\r\n", head + "tokenjoin:\r\n  token: x\n"} {
		merged, _, err := edit.Put(text, "web", "NEW")
		got, also := edit.Take(merged, "web", "NEW")
		if err := errors.Join(err, also); err != nil || got != text {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
}
