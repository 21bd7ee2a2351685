package lxcconfig

import (
	"errors"
	"maps"
	"strings"
	"testing"
)

func FuzzClientConfig(f *testing.F) {
	for _, seed := range []string{
		"", "# only a comment", "remotes: {}\naliases: {}\n",
		"default-remote: b\nremotes:\n  # keep\n  b:\n    addr: https://b:1 # and this\n    public: true\n",
		"remotes:\n  a: &a {addr: x, protocol: lxd}\n  host: {<<: *a}\n", "---\nremotes:\n  host:\n...\n",
	} {
		f.Add(seed, "host", "default")
	}
	f.Fuzz(func(t *testing.T, before, name, project string) {
		name, project = string([]rune(name)), string([]rune(project))
		if name == "" || len(name) > 200 || strings.ContainsAny(name, ":/\x00\n") {
			return
		}
		read := func(text string) (*Remotes, error) { return Parse(ConfigFile, text) }
		r, err := read(before)
		if errors.Is(err, ErrClientConfig) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		others, usual := maps.Clone(r.Remotes), r.Default
		delete(others, name)
		check := func(text string, err error, address string) {
			t.Helper()
			if err == nil {
				r, err = read(text)
			}
			if err != nil {
				t.Fatalf("%v:\n%s", err, text)
			}
			now := maps.Clone(r.Remotes)
			delete(now, name)
			if r.Address(name) != address || !maps.Equal(now, others) ||
				usual != "" && usual != name && r.Default != usual {
				t.Fatalf("want %q at %q, and the rest as it was:\n%s", name, address, text)
			}
		}
		text, err := r.With(name, "h:1", project, false)
		check(text, err, "https://h:1")
		text, err = r.Without(name)
		check(text, err, "")
	})
}
