package redact_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/quotedprintable"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/redact"
)

func noise(r *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(r.UintN(256))
	}
	return data
}

// newToken makes one of each shape in turn. The first has '+', '/' and any amount of padding.
func newToken(r *rand.Rand) string {
	body := noise(r, 120+r.IntN(200))
	url := base64.RawURLEncoding.EncodeToString
	switch r.IntN(4) {
	case 0:
		return base64.StdEncoding.EncodeToString(append([]byte(`{"client_name":"`), body...))
	case 1:
		return "tj1.consul." + url(body)
	case 2:
		return "hvs." + url(body)
	}
	return url([]byte(`{"alg":"ES256"}`)) + "." + url(body) + "." + url(noise(r, 64))
}

func is(token string) func(string) bool {
	return func(text string) bool { return text == strings.TrimRight(token, "=") }
}

func zip(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func unzip(data []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func wrap(text string, width int, between string) string {
	var lines []string
	for line := range slices.Chunk([]byte(text), width) {
		lines = append(lines, string(line))
	}
	return strings.Join(lines, between)
}

// A layer is an encoding, and a strict decoder for it.
type layer struct {
	name string
	// textOnly layers cannot carry arbitrary bytes, and innermost ones cannot carry other layers.
	textOnly, innermost bool
	encode              func([]byte) []byte
	decode              func([]byte) ([]byte, error)
}

func layers() []layer {
	inBase64 := func(before, between, after string) layer {
		return layer{
			name: fmt.Sprintf("base64 %q", before),
			encode: func(data []byte) []byte {
				return []byte(before + wrap(base64.StdEncoding.EncodeToString(data), 76, between) + after)
			},
			decode: func(data []byte) ([]byte, error) {
				text, opens := strings.CutPrefix(string(data), before)
				text, closes := strings.CutSuffix(text, after)
				if !opens || !closes {
					return nil, errors.New("the text around the base64 has changed")
				}
				return base64.StdEncoding.Strict().DecodeString(paste.Token(text))
			},
		}
	}
	fromJSON := func(data []byte) ([]byte, error) {
		var text string
		err := json.Unmarshal(data, &text)
		return []byte(text), err
	}
	toJSON := func(data []byte) []byte { out, _ := json.Marshal(string(data)); return out }
	return []layer{
		{name: "gzip", encode: zip, decode: unzip},
		inBase64("", "", ""),
		inBase64("Content-Transfer-Encoding: base64\r\n\r\n", "\r\n", "\r\n--boundary--\r\n"),
		inBase64("content: !!binary |\n    ", "\n    ", "\n  path: /etc/x\n"),
		inBase64("X", "", "\nowner: root"),
		{name: "JSON", textOnly: true, encode: toJSON, decode: fromJSON},
		{
			name: "JSON with more escapes", innermost: true, decode: fromJSON,
			encode: func(data []byte) []byte {
				return []byte(strings.NewReplacer("/", `\/`, "+", `\u002b`).Replace(string(toJSON(data))))
			},
		},
		{
			name: "quoted-printable", innermost: true,
			encode: func(data []byte) []byte {
				var out bytes.Buffer
				w := quotedprintable.NewWriter(&out)
				_, _ = w.Write(data)
				_ = w.Close()
				return out.Bytes()
			},
			decode: func(data []byte) ([]byte, error) {
				text, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(data)))
				return []byte(paste.Text(text)), err
			},
		},
		{
			name: "UTF-16", innermost: true,
			encode: func(data []byte) []byte { return []byte("\xff\xfe" + wrap(string(data), 1, "\x00") + "\x00") },
			decode: func(data []byte) ([]byte, error) { return []byte(paste.Text(data)), nil },
		},
	}
}

func TestScrubsOneTokenThroughAnyLayersAndChangesNothingElse(t *testing.T) {
	for seed := range uint64(600) {
		r := rand.New(rand.NewPCG(seed, 0))
		spent, unspent := newToken(r), newToken(r)
		spell := func(token string) string { return token }
		if width := 20 + r.IntN(120); width < 80 {
			spell = func(token string) string { return wrap(token, width, "\n      ") }
		}
		before, after := "#cloud-config\nfirst: "+spell(unspent)+"\ntoken: ", "\nlast: "+spell(unspent)+"\n"
		data := []byte(before + spell(spent) + after)

		var used []layer
		var names []string
		for range r.IntN(5) {
			l := layers()[r.IntN(len(layers()))]
			binary := len(used) > 0 && slices.Contains([]string{"gzip", "UTF-16"}, names[len(names)-1])
			if l.innermost && len(used) > 0 || l.textOnly && (binary || slices.Contains(names, "quoted-printable")) {
				continue
			}
			data, used, names = l.encode(data), append(used, l), append(names, l.name)
		}

		if original := bytes.Clone(data); !redact.Holds(data, is(spent)) || !bytes.Equal(data, original) {
			t.Fatalf("seed %d, %q: looking missed the token or changed the data", seed, names)
		}
		clean, found, err := redact.Scrub(data, is(spent))
		if !found || err != nil || len(clean) != len(data) || redact.Holds(clean, is(spent)) {
			t.Fatalf("seed %d, %q: found %v, %v, %d bytes became %d", seed, names, found, err, len(data), len(clean))
		}
		for _, l := range slices.Backward(used) {
			if clean, err = l.decode(clean); err != nil {
				t.Fatalf("seed %d, %q: %s: %v", seed, names, l.name, err)
			}
		}
		middle, opens := strings.CutPrefix(string(clean), before)
		middle, closes := strings.CutSuffix(middle, after)
		if !opens || !closes || !redact.IsMark(paste.Token(middle)) {
			t.Fatalf("seed %d, %q: got\n%s", seed, names, clean)
		}
	}
}

func python(t *testing.T, stdin []byte, script string, args ...string) []byte {
	t.Helper()
	cmd := exec.Command("python3", append([]string{"-c", script}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("python3: %v\n%s", err, &stderr)
	}
	return out
}

// The pickle holds user-data in the forms that a datasource keeps: raw, compressed, and as a MIME message.
func TestPicklesStillLoad(t *testing.T) {
	const dump = `
import base64, gzip, pickle, sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
protocol, spent, unspent = sys.argv[1:]
text = "#cloud-config\ntokenjoin:\n  token: %s\n  joins: {b: {token: %s}}\n" % (spent, unspent)
message = MIMEMultipart()
message.attach(MIMEText(text, "cloud-config", "utf-8"))
pickle.dump({
    "key": spent, "other": unspent, "raw": text.encode(), "gzip": gzip.compress(text.encode()), "mime": message,
    "b64": base64.b64encode(gzip.compress(text.encode())).decode(), "large": "#" * 100000 + "\n" + text,
}, sys.stdout.buffer, int(protocol))`
	const load = `
import base64, gzip, pickle, sys
d = pickle.load(sys.stdin.buffer)
print(d["key"], d["other"], d["raw"], gzip.decompress(d["gzip"]), gzip.decompress(base64.b64decode(d["b64"])),
      d["mime"].get_payload(0).get_payload(decode=True), d["large"])`
	for seed := range uint64(9) {
		r := rand.New(rand.NewPCG(seed, 1))
		spent, unspent, protocol := newToken(r), newToken(r), fmt.Sprint(3+seed%3)
		clean, _, err := redact.Scrub(python(t, nil, dump, protocol, spent, unspent), is(spent))
		loaded := string(python(t, clean, load))
		if err != nil || strings.Contains(loaded, spent[40:60]) || strings.Count(loaded, "REDACTED_") != 6 ||
			strings.Count(loaded, unspent) != 6 {
			t.Errorf("seed %d, protocol %s: %v\n%s", seed, protocol, err, strings.ReplaceAll(loaded, "#", ""))
		}
	}
}

func TestLargeStreamFromZlibAtItsBestStillFits(t *testing.T) {
	token := newToken(rand.New(rand.NewPCG(1, 2)))
	data := python(t, nil, `
import gzip, inspect, sys
sys.stdout.buffer.write(gzip.compress((inspect.getsource(inspect)[:60000] + "\ntoken: " + sys.argv[1]).encode(), 9))`, token)
	clean, found, err := redact.Scrub(data, is(token))
	if content, unzipErr := unzip(clean); !found || err != nil || unzipErr != nil ||
		bytes.Contains(content, []byte(token)) {
		t.Errorf("found %v, %v, %v", found, err, unzipErr)
	}
}

func TestStreamThatWouldGrowIsReportedAndKeptWhole(t *testing.T) {
	token := "tj1." + strings.Repeat("j1.", 20)
	data := python(t, []byte(token),
		"import gzip, sys; sys.stdout.buffer.write(gzip.compress(sys.stdin.buffer.read()))")
	if clean, found, err := redact.Scrub(data, is(token)); !found || !errors.Is(err, redact.ErrNoRoom) ||
		!bytes.Equal(clean, data) {
		t.Errorf("found %v, %v", found, err)
	}
}

func TestBombsAreLeftAsTheyAre(t *testing.T) {
	token := newToken(rand.New(rand.NewPCG(1, 3)))
	zeros := zip(make([]byte, 17<<20))
	for name, bomb := range map[string][]byte{
		"zeros":      zeros,
		"nested":     zip(bytes.Repeat(zeros, 200)),
		"headers":    bytes.Repeat([]byte("\x1f\x8b\x08"), 1<<18),
		"openings":   bytes.Repeat([]byte("tj1."), 1<<18),
		"open lines": bytes.Repeat([]byte("tj1.consul.aaaaaaaaaaaaaaaaaaaaaaaa\n"), 1<<15),
		"escapes":    bytes.Repeat([]byte(`ey\\\\`), 1<<17),
	} {
		clean, found, err := redact.Scrub(append([]byte(token+"\n"), bomb...), is(token))
		if !found || err != nil || !bytes.HasSuffix(clean, bomb) || bytes.Contains(clean, []byte(token)) {
			t.Errorf("%s: found %v, %v", name, found, err)
		}
	}
}

func TestIsMark(t *testing.T) {
	for text, want := range map[string]bool{"REDACTED_____": true, "REDACTED___==": true, "": false,
		"REDACTED___tj1.consul.x": false} {
		if redact.IsMark(text) != want {
			t.Errorf("IsMark(%q) is not %v", text, want)
		}
	}
}

func FuzzScrub(f *testing.F) {
	token := newToken(rand.New(rand.NewPCG(1, 4)))
	for _, l := range layers() {
		f.Add(l.encode([]byte("token: " + token + "\n")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		clean, found, _ := redact.Scrub(data, is(token))
		if len(clean) != len(data) || !found && !bytes.Equal(clean, data) {
			t.Errorf("%q became %q", data, clean)
		}
	})
}
