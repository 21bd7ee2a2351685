//go:build vm

package vm_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/vm"
)

// The search shares no code with the product's scrubber, so that they cannot share a blind spot.

// journal stands for the journal's entries among the paths of a snapshot.
const journal = "(journal)"

// snapshot is each file that a container has changed since its image was baked, by path.
type snapshot map[string][]byte

func takeSnapshot(t *testing.T, c *vm.Container) snapshot {
	t.Helper()
	// The journal's own files compress long fields, so they are read through journalctl.
	// tar exits 1 for a log that grows while it is read.
	result := c.Run(t, "sh", "-ec", `
		journalctl --all --output export >/run/journal.export
		find / /run /tmp /dev/shm -xdev -type f -cnewer `+bakedMarker+` ! -name '*.journal' ! -name '*.journal~' -print0 >/run/changed
		tar --create --absolute-names --hard-dereference --ignore-failed-read --null --files-from /run/changed || [ $? = 1 ]
		rm /run/journal.export`)
	if result.Code != 0 {
		t.Fatalf("read the container's files: exit %d: %s", result.Code, result.Stderr)
	}
	files := snapshot{}
	for r := tar.NewReader(strings.NewReader(result.Stdout)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if err != nil {
			t.Fatal(err)
		}
		name := strings.Replace(header.Name, "/run/journal.export", journal, 1)
		if files[name], err = io.ReadAll(r); err != nil {
			t.Fatal(err)
		}
	}
}

// holding returns the paths of the files that hold any of the needles, in any encoding.
func (s snapshot) holding(needles ...string) []string {
	var paths []string
	for path, content := range s {
		if holds(content, needles, 5) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

var (
	lineBreaks = regexp.MustCompile(`\\+[nr]|[\\\s]`)
	base64Runs = regexp.MustCompile(`[A-Za-z0-9+/_-]{32,}`)
	toStandard = strings.NewReplacer("-", "+", "_", "/")
)

// holds looks through wrapped lines, escapes, base64 and gzip, to the given depth. A pickle needs
// nothing more, since it stores text and bytes as they are.
func holds(data []byte, needles []string, depth int) bool {
	joined := lineBreaks.ReplaceAll(data, nil)
	for _, needle := range needles {
		if bytes.Contains(data, []byte(needle)) || bytes.Contains(joined, []byte(needle)) {
			return true
		}
	}
	if depth == 0 {
		return false
	}
	for rest := data; ; rest = rest[1:] {
		i := bytes.Index(rest, []byte("\x1f\x8b\x08"))
		if i < 0 {
			break
		}
		rest = rest[i:]
		if r, err := gzip.NewReader(bytes.NewReader(rest)); err == nil {
			// What follows the stream is an error, and what came before it still counts.
			if inflated, _ := io.ReadAll(r); holds(inflated, needles, depth-1) {
				return true
			}
		}
	}
	for _, run := range base64Runs.FindAll(joined, -1) {
		for skip := range 4 {
			decoded, _ := base64.RawStdEncoding.DecodeString(toStandard.Replace(string(run[skip:])))
			if holds(decoded, needles, depth-1) {
				return true
			}
		}
	}
	return false
}

// needles returns the token and the secret inside it, which gives away a copy that is only partly overwritten.
func needles(t *testing.T, token string) []string {
	t.Helper()
	var inner string
	if strings.HasPrefix(token, ticket.Prefix) {
		parsed, err := ticket.Parse("consul", secret.New(token))
		if err != nil {
			t.Fatal(err)
		}
		inner = parsed.Secret.Reveal()
	} else {
		var fields struct{ Secret string }
		decoded, _ := base64.StdEncoding.DecodeString(token)
		if err := json.Unmarshal(decoded, &fields); err != nil {
			t.Fatal(err)
		}
		inner = fields.Secret
	}
	if len(inner) < 16 {
		t.Fatalf("the token's secret has only %d bytes", len(inner))
	}
	return []string{token, inner}
}

func compressed(text string) string {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	// A buffer takes every write.
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return buffer.String()
}

// packed is cloud-init's encoding "gz+b64".
func packed(text string) string { return base64.StdEncoding.EncodeToString([]byte(compressed(text))) }

func TestSearchSeesThroughEncodings(t *testing.T) {
	needle := strings.Repeat("0123456789abcdef", 4)
	text := packed("token: " + needle + "\n")
	wrapped := text[:21] + "\n    " + text[21:]
	escaped, err := json.Marshal("content: " + wrapped)
	if err != nil {
		t.Fatal(err)
	}
	files := snapshot{
		"escaped": escaped,
		"nested":  []byte("\x80\x04B" + compressed("content: "+wrapped) + "\x94."),
		"url":     []byte("x" + base64.RawURLEncoding.EncodeToString([]byte("\xff\xfe"+needle+"end"))),
		"other":   []byte(packed("token: " + needle[1:])),
	}
	equal(t, "files with the needle", files.holding(needle), []string{"escaped", "nested", "url"})
}
