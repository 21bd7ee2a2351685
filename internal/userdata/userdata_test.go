package userdata_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

const (
	content = "token: hush-one\njoins:\n  maas:\n    token: hush-two\n    out: /srv/maas\n"
	block   = "tokenjoin:\n  token: hush-one\n  joins:\n    maas:\n      token: hush-two\n      out: /srv/maas\n"
	sample  = "#cloud-config\npackages: [jq]\n" + block + "runcmd: [tokenjoin]\n"
)

func zip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func quoted(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

func message(parts ...string) string {
	boundary := fmt.Sprint("b", len(strings.Join(parts, "")))
	return "Content-Type: multipart/mixed; boundary=" + boundary + "\nMIME-Version: 1.0\n\n--" + boundary + "\n" +
		strings.Join(parts, "\n--"+boundary+"\n") + "\n--" + boundary + "--\n"
}

func wantSample(t *testing.T, name, data string) {
	t.Helper()
	found, err := userdata.Read("user-data", []byte(data))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	tokens := map[string]string{}
	for _, token := range found.Tokens {
		tokens[token.Join] = token.Text.Reveal()
	}
	joins, err := config.Load(config.Schema{}, found.Configs...)
	if err != nil || len(joins) != 1 || joins[0].Out != "/srv/maas" ||
		!maps.Equal(tokens, map[string]string{"default": "hush-one", "maas": "hush-two"}) {
		t.Fatalf("%s: got %v and %+v, %v", name, tokens, joins, err)
	}
	if stored, _ := json.Marshal(joins); strings.Contains(string(stored), "hush") {
		t.Fatalf("%s: a token would reach the journal: %s", name, stored)
	}
}

func TestEveryFormReadsTheSame(t *testing.T) {
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, data := range map[string]string{
		"plain":             sample,
		"CRLF and BOM":      "\ufeff" + windows,
		"UTF-16":            "\xff\xfe" + strings.Join(strings.Split(windows, ""), "\x00") + "\x00",
		"no heading":        block,
		"document marker":   "---\n" + sample,
		"blank lines first": "\n\n" + sample,
		"JSON": "#cloud-config\n" +
			`{"tokenjoin": {"token": "hush-one", "joins": {"maas": {"token": "hush-two", "out": "/srv/maas"}}}}`,
		"anchors": "#cloud-config\nx: &x {out: /srv/maas, token: hush-two}\ntokenjoin: {token: " +
			"hush-one, joins: {maas: {<<: *x}}}",
		"another's duplicates": sample + "runcmd: [again]\n",
		"beside a large file": "#cloud-config\nwrite_files:\n- content: " + strings.Repeat("x", 3<<20) + "\n" + block +
			"a: b\n",
		"beside a template": "## template: jinja\n#cloud-config\nhostname: {{ v1.region }}-a\n" + block,
		"gzip with a tail":  zip(sample) + "\n\n\n\n\n\n\n\n\n\n\n\n",
		"own part": message("Content-Type: text/x-shellscript\n\n#!/bin/sh\n",
			"Content-Type: text/x-tokenjoin\n\n"+content),
		"typed part":           message("Content-Type: text/cloud-config; charset=utf-8\n\npackages: []\n" + block),
		"twice":                message("\n"+sample, "\n"+sample),
		"beside a broken part": message("\n#cloud-config\nruncmd: [tokenjoin\n", "\n"+sample),
		"no closing line":      "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\n\n" + sample,
		"Windows MIME":         strings.ReplaceAll(message("\n"+sample), "\n", "\r\n"),
		"quoted-printable": message("Content-Transfer-Encoding: quoted-printable\n\n" +
			strings.Replace(sample, "hush-one", "hush=\n-one", 1)),
		"archive": "#cloud-config-archive\n- '#!/bin/sh'\n- {type: text/x-tokenjoin, content: " +
			quoted(content) + "}\n",
		"archive of strings": "#cloud-config-archive\n- " + quoted(block),
	} {
		wantSample(t, name, data)
	}
}

func TestAnyWrappingReadsTheSame(t *testing.T) {
	wrappers := []func(string) string{
		zip, b64,
		func(text string) string { return message("Content-Transfer-Encoding: base64\n\n" + b64(text)) },
		func(text string) string {
			return message("\n#!/bin/sh",
				"Content-Type: application/x-gzip\nContent-Transfer-Encoding: BASE64\n\n"+b64(zip(text)))
		},
	}
	for seed := range uint64(200) {
		r, data := rand.New(rand.NewPCG(seed, 0)), sample
		for range r.IntN(3) {
			data = wrappers[r.IntN(len(wrappers))](data)
		}
		wantSample(t, fmt.Sprint("seed ", seed), data)
	}
}

func TestMessageFromPython(t *testing.T) {
	out, err := exec.Command("python3", "-c", `
import sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
message = MIMEMultipart()
message.attach(MIMEText(sys.argv[1], "x-tokenjoin", "utf-8"))
print(message.as_string(unixfrom=True))`, content).Output()
	if err != nil {
		t.Fatal(err)
	}
	wantSample(t, "email.mime", string(out))
}

func TestOtherUserDataHoldsNothing(t *testing.T) {
	for _, data := range []string{
		"", "word", "\x00\x01\xff", "#cloud-config\n", "#cloud-config\nruncmd: [tokenjoin]\n",
		"#cloud-config\n- tokenjoin\n",
		"#cloud-config\n\tbroken: [", "#cloud-config\ntokenjoin:\n", "#cloud-config\ntokenjoin: {token: REDACTED_____}",
		"#!/bin/sh\ncat <<EOF\n" + block + "EOF\n", `{"ignition": {"version": "3.4.0"}}`,
		"## template: jinja\n#cloud-config\n{% if x %}\nruncmd: [tokenjoin]\n{% endif %}\n",
		"## template: jinja\n#cloud-config\n{% if x %}\n" + block + "{% endif %}\n",
		"## template: jinja\n#cloud-config\ntokenjoin:\n  token: {{ ds.meta_data.token }}\n",
		"## template: jinja\n#!/bin/sh\n" + block,
	} {
		if found, err := userdata.Read("user-data", []byte(data)); err != nil || len(found.Tokens) > 0 {
			t.Errorf("%q: got %+v, %v", data, found, err)
		}
	}
}

func aliasBomb(indent string) string {
	text := indent + "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("%sa%d: &a%[2]d [%s]\n", indent, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	return text
}

func TestRefusals(t *testing.T) {
	deep := sample
	for range 20 {
		deep = zip(deep)
	}
	for name, c := range map[string]struct {
		data    string
		want    error
		foreign bool
		says    string
	}{
		"broken block":     {"#cloud-config\n\ntokenjoin:\n  token: [hush\n", config.ErrSyntax, false, "line"},
		"broken, not ours": {"#cloud-config\nruncmd: [tokenjoin, hush\n", config.ErrSyntax, true, ""},
		"Markdown fence":   {"```yaml\n" + sample + "```\n", config.ErrSyntax, false, ""},
		"token is a list":  {"#cloud-config\n\ntokenjoin:\n  token: [hush]\n", config.ErrInvalid, false, "line 4"},
		"block is a token": {"#cloud-config\ntokenjoin: hush\n", config.ErrInvalid, false, "line 2"},
		"two tokens": {message("\n"+sample, "\n"+strings.Replace(sample, "one", "other", 1)),
			userdata.ErrTwoTokens, false, "part 2"},
		"truncated gzip": {strings.TrimSuffix(zip(sample), "\x00"), userdata.ErrDamaged, false, ""},
		"alias bomb": {"#cloud-config\n" + aliasBomb("") + "tokenjoin: {joins: *a11}", config.ErrLimit, false,
			""},
		"gzip bomb":     {strings.Repeat(zip(strings.Repeat("\x00", 8<<20)), 200), config.ErrLimit, true, "16 MiB"},
		"our gzip bomb": {zip(sample + strings.Repeat("#", 17<<20)), config.ErrLimit, false, "16 MiB"},
		"archive bomb": {
			"#cloud-config-archive\n- &a '#!tokenjoin:" + strings.Repeat("x", 1<<19) + "'\n" +
				strings.Repeat("- *a\n", 900), config.ErrLimit, false, "",
		},
		"dense YAML": {"#cloud-config\ntokenjoin: [" + strings.Repeat("a,", 4<<20) + "]", config.ErrLimit, false, ""},
		"many parts": {message(strings.Split(strings.Repeat("\nx,", 2000), ",")...), config.ErrLimit, true, "parts"},
		"deep":       {deep, config.ErrLimit, true, "deep"},
		"large":      {strings.Repeat("x", userdata.MaxSize+1), config.ErrLimit, true, "16 MiB"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := userdata.Read("user-data", []byte(c.data))
		runtime.ReadMemStats(&after)
		if !errors.Is(err, c.want) || errors.Is(err, userdata.ErrForeign) != c.foreign || !fault.Is(err, fault.Usage) {
			t.Errorf("%s: got %v", name, err)
		} else if !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hush") ||
			fault.Of(err).Hint == "" {
			t.Errorf("%s: want %q, a hint and no token in %v", name, c.says, err)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 200<<20 {
			t.Errorf("%s: allocated %d MiB", name, used>>20)
		}
	}
}

func TestAnothersAliasBombIsNotExpanded(t *testing.T) {
	wantSample(t, "bomb", sample+"other:\n"+aliasBomb("  "))
}

func TestConfigErrorsGiveTheLineInTheUserData(t *testing.T) {
	found, _ := userdata.Read("user-data", []byte(strings.Replace(sample, "out:", "otu:", 1)))
	if _, err := config.Load(config.Schema{}, found.Configs...); !errors.Is(err, config.ErrUnknownKey) ||
		!strings.Contains(err.Error(), "user-data, line 8") {
		t.Errorf("got %v", err)
	}
}

func TestATokenIsRefusedOutsideUserData(t *testing.T) {
	for _, text := range []string{"token: hush", "joins: {a: {token: hush}}"} {
		_, err := config.Load(config.Schema{}, config.Document{Origin: "config.yaml", Data: []byte(text)})
		if !errors.Is(err, config.ErrMisplacedToken) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{sample, zip(sample), b64(sample), message("\n" + sample),
		"#cloud-config-archive\n- " + quoted(block), "## template: jinja\n" + sample} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		found, err := userdata.Read("user-data", data)
		if err == nil {
			_, err = config.Load(config.Schema{}, found.Configs...)
		}
		if err != nil && (!fault.Is(err, fault.Usage) || fault.Of(err).Hint == "") {
			t.Errorf("want a usage error with a hint, got %v", err)
		}
	})
}
