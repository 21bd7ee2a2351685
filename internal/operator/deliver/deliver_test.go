package deliver_test

import (
	"encoding/base64"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

func fileHolding(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, 0o644)); err != nil {
		t.Fatal(err)
	}
	return path
}

func contentOf(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

func open(t *testing.T, to deliver.To, log io.Writer) operator.Destination {
	t.Helper()
	d, err := to.OpenFile(slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func userData(t *testing.T, path, join string) operator.Destination {
	t.Helper()
	return open(t, deliver.To{File: path, CloudConfig: true, Join: join}, io.Discard)
}

func TestNarrowingAUsersFileIsLoggedOnce(t *testing.T) {
	for content, merge := range map[string]bool{"": false, "#cloud-config\na: 1\n": true} {
		var log strings.Builder
		path := fileHolding(t, content)
		for _, name := range []string{path, path, path + ".new"} {
			d := open(t, deliver.To{File: name, CloudConfig: merge, Join: "web"}, &log)
			if err := d.Put(t.Context(), secret.New("tj1.vault.a")); err != nil {
				t.Fatal(err)
			}
		}
		info, err := os.Stat(path)
		if got := log.String(); err != nil || info.Mode() != 0o600 || strings.Count(got, "\n") != 1 ||
			!strings.Contains(got, path) || !strings.Contains(got, "0644") {
			t.Errorf("%q: got %v, %v and the log %q", content, info, err, got)
		}
	}
}

func TestFileReplacesOnlyAToken(t *testing.T) {
	trust := base64.StdEncoding.EncodeToString([]byte(`{"fingerprint":"a","secret":"b"}`))
	for content, want := range map[string]error{
		"": nil, "tj1.vault.old\r\n": nil, trust + "\n": nil,
		"#cloud-config\n":               deliver.ErrOccupied,
		"# mine\ntj1.vault.old\n":       deliver.ErrOccupied,
		"hvs.abcdefghijklmnopqrstuvwx":  deliver.ErrOccupied,
		secret.NewUUID().Reveal():       deliver.ErrOccupied,
		strings.Repeat("large ", 1<<18): deliver.ErrOccupied,
	} {
		path := fileHolding(t, content)
		f := open(t, deliver.To{File: path}, io.Discard)
		checked, put := f.Check(t.Context()), f.Put(t.Context(), secret.New("new"))
		if !errors.Is(checked, want) || !errors.Is(put, want) || (contentOf(path) == content) != (want != nil) {
			t.Errorf("%.40q: got %v and %v, and the file holds %.40q", content, checked, put, contentOf(path))
		}
	}
}

func TestUserDataFileTakesManyTokensAtOnce(t *testing.T) {
	const own = "#cloud-config\n# mine\n"
	for path, want := range map[string]string{fileHolding(t, own): own, filepath.Join(t.TempDir(), "new", "file"): ""} {
		places := map[string]operator.Destination{}
		for _, join := range strings.Fields("a b c d e f") {
			places["token-"+join] = userData(t, path, join)
		}
		atOnce := func(do func(operator.Destination, secret.Value) error) {
			var all sync.WaitGroup
			for token, place := range places {
				all.Go(func() {
					if err := do(place, secret.New(token)); err != nil {
						t.Error(err)
					}
				})
			}
			all.Wait()
		}
		atOnce(func(d operator.Destination, token secret.Value) error { return d.Put(t.Context(), token) })
		if got := contentOf(path); strings.Count(got, "token-") != len(places) {
			t.Errorf("tokens are missing from %s", got)
		}
		atOnce(func(d operator.Destination, token secret.Value) error { return d.Take(t.Context(), token) })
		left, _ := os.ReadDir(filepath.Dir(path))
		if got := contentOf(path); got != want || len(left) != min(len(want), 1) {
			t.Errorf("left %q, and the files %v", got, left)
		}
	}
}

func TestUserDataFileLeavesALaterToken(t *testing.T) {
	path, ctx := fileHolding(t, "#cloud-config\na: 1\n"), t.Context()
	first, second := userData(t, path, "web"), userData(t, path, "web")
	old, later := secret.New("OLD"), secret.New("LATER")
	err := errors.Join(first.Put(ctx, old), second.Put(ctx, later), first.Take(ctx, old))
	if got := contentOf(path); err != nil || strings.Contains(got, "OLD") || !strings.Contains(got, "LATER") {
		t.Errorf("got %q, %v", got, err)
	}
	if err := second.Take(ctx, later); err != nil || contentOf(path) != "#cloud-config\na: 1\n" {
		t.Errorf("got %q, %v", contentOf(path), err)
	}
}
