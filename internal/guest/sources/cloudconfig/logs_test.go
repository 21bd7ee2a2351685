package cloudconfig

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/redact"
)

const (
	spentToken = "tj1.consul.c3BlbnQtc3BlbnQtc3BlbnQtc3BlbnQ"
	otherToken = "tj1.consul.b3RoZXItb3RoZXItb3RoZXItb3RoZXI"
)

func prose(size int) string { return strings.Repeat("a line.\n", size/8+1)[:size] }

func is(token string) func(string) bool { return func(text string) bool { return text == token } }

type logged struct {
	*testing.T
	root string
}

func newLogged(t *testing.T) logged {
	m := logged{t, t.TempDir()}
	m.must(os.MkdirAll(filepath.Join(m.root, libDir), 0o700))
	m.must(os.MkdirAll(filepath.Join(m.root, logDir), 0o700))
	return m
}

func (m logged) must(err error) {
	if m.Helper(); err != nil {
		m.Fatal(err)
	}
}

func (m logged) write(name string, flag int, text string) string {
	path := filepath.Join(m.root, logDir, name)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o640)
	m.must(err)
	var w io.WriteCloser = f
	if strings.HasSuffix(name, ".gz") {
		w = gzip.NewWriter(f)
		defer f.Close()
	}
	_, err = io.WriteString(w, text)
	m.must(err)
	m.must(w.Close())
	return path
}

func (m logged) read(path string) string {
	data, err := os.ReadFile(path)
	if m.must(err); strings.HasSuffix(path, ".gz") {
		r, err := gzip.NewReader(bytes.NewReader(data))
		m.must(err)
		data, err = io.ReadAll(r)
		m.must(err)
	}
	return string(data)
}

// run is one command that erases a token. It returns where that was.
func (m logged) run(token string) []string {
	s := New(disk.New(disk.Linux{}), m.root, nil)
	defer s.Remember()
	places := s.Cached(m.Context(), is(token))
	for _, path := range places {
		m.must(s.Erase(m.Context(), source.Erasure{Key: path, Spent: is(token)}))
	}
	return places
}

func TestTokenIsErasedAnywhereInALogOrARotatedOne(t *testing.T) {
	const step = redact.Window - redact.Overlap
	for _, name := range []string{"cloud-init.log", "cloud-init-output.log.1", "cloud-init.log-20260101.gz"} {
		for _, at := range []int{0, step - 9, redact.Window - 9, 2*step + 5, 2 * redact.Window} {
			m, after := newLogged(t), " "+otherToken+" "+prose(2*redact.Window-at)
			path := m.write(name, 0, prose(at)+" "+spentToken+after)
			if got := m.run(spentToken); !slices.Equal(got, []string{path}) {
				t.Fatalf("at %d of %s: found in %v", at, name, got)
			}
			mark := "REDACTED" + strings.Repeat("_", len(spentToken)-8)
			if info, _ := os.Stat(path); m.read(path) != prose(at)+" "+mark+after || info.Mode() != 0o640 {
				t.Errorf("at %d of %s: more or less than the token has changed", at, name)
			}
			if len(m.run(spentToken)) != 0 || len(m.run(otherToken)) != 1 {
				t.Errorf("at %d of %s: the bookmark has hidden a token that was spent later", at, name)
			}
		}
	}
}

func TestLogIsSearchedFromItsBookmark(t *testing.T) {
	m := newLogged(t)
	path := m.write("cloud-init.log", 0, prose(redact.Window))
	m.run(spentToken)

	// No logger writes here, so a token that is not found shows that the start is not read again.
	m.write("cloud-init.log", 0, spentToken+" ")
	if got := m.run(spentToken); len(got) != 0 {
		t.Fatalf("the log was searched whole; has %s no extended attributes?", m.root)
	}
	m.write("cloud-init.log", os.O_APPEND, " "+otherToken+"\n")
	m.must(os.Rename(path, path+".1"))
	if len(m.run(otherToken)) != 1 {
		t.Error("what was added before a rotation is not searched")
	}

	m.write("cloud-init.log.1", os.O_TRUNC, spentToken+" "+prose(2*redact.Window))
	if len(m.run(spentToken)) != 1 {
		t.Error("a log that was truncated, and has outgrown its bookmark, is not searched whole")
	}
}

func TestTokenIsErasedFromALogOfAnySize(t *testing.T) {
	m := newLogged(t)
	m.must(os.Truncate(m.write("cloud-init.log", 0, ""), maxCache+1))
	if path := m.write("cloud-init.log", os.O_APPEND, " "+spentToken); len(m.run(spentToken)) != 1 ||
		strings.Contains(m.read(path), spentToken) {
		t.Error("the token is still there")
	}
}
