package lxcconfig

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
)

func merge(t *testing.T, before, name, project string) (string, error) {
	t.Helper()
	r, err := Parse(ConfigFile, before)
	if err != nil {
		return "", err
	}
	return r.With(name, "[fd00::1]:8443", project, false)
}

// checkMerge holds the result to the meaning of the old file, with one remote set and nothing else changed.
func checkMerge(t *testing.T, before, name, project string) {
	t.Helper()
	after, err := merge(t, before, name, project)
	var want, got map[string]any
	if err := errors.Join(err, yaml.Unmarshal([]byte(before), &want), yaml.Unmarshal([]byte(after), &got)); err != nil {
		t.Fatalf("%v in:\n%s", err, after)
	}
	if want == nil {
		want = map[string]any{}
	}
	within := func(parent map[string]any, key string) map[string]any {
		if parent[key] == nil {
			parent[key] = map[string]any{}
		}
		return parent[key].(map[string]any)
	}
	remote := within(within(want, "remotes"), name)
	remote["addr"], remote["auth_type"], remote["project"] = "https://[fd00::1]:8443", "tls", project
	remote["protocol"], remote["public"] = "lxd", false
	if want["default-remote"] == nil {
		want["default-remote"] = name
	}
	if !reflect.DeepEqual(got, want) || strings.Count(after, "# keep") != strings.Count(before, "# keep") {
		t.Fatalf("%q became:\n%s", before, after)
	}
	if again, err := merge(t, after, name, project); err != nil || again != after {
		t.Errorf("a second merge turns:\n%s\ninto (%v):\n%s", after, err, again)
	}
}

func TestMergeChangesOneRemoteOnly(t *testing.T) {
	for name, before := range map[string]string{
		"empty":          "",
		"only comments":  "# keep\n\n# keep\n",
		"empty document": "---\n",
		"empty values":   "default-remote:\nremotes: # keep\naliases: {}\n",
		"flow":           "{remotes: {other: {addr: x}}}",
		"Windows":        "\ufeffremotes:\r\n  other:\r\n    addr: x # keep\r\n",
		"unknown keys": "# keep\ndefault-remote: local\nfuture: [1, 2]\nremotes:\n" +
			"  # keep\n  host:\n    addr: old # keep\n    keepalive: 30\n",
		"ours is an alias": "remotes:\n  other: &a {addr: x, keepalive: 30}\n  host: *a\n",
		"ours merges":      "remotes:\n  other: &a {addr: x}\n  host:\n    <<: *a\n",
		"ours is shared":   "remotes:\n  host: &a {addr: x}\n  other: *a\n",
		"value is shared":  "remotes:\n  host: {project: &p x}\n  other: {project: *p}\n",
		"remotes merged":   "base: &b\n  remotes: {other: {addr: x}}\n<<: *b\n",
	} {
		t.Run(name, func(t *testing.T) { checkMerge(t, before, "host", "default") })
	}
}

func TestNamesStayText(t *testing.T) {
	for _, text := range []string{
		"no", "null", "~", "010", "1e3", "*a", "&a", "!x", "# a", "- a", "{a}", " a ", `'"`,
		"a\n  public: true", "é\u2028", "<<",
	} {
		t.Run(text, func(t *testing.T) { checkMerge(t, "", text, text) })
	}
}

func TestUnreadableConfigIsNotOverwritten(t *testing.T) {
	for _, before := range []string{
		"[a]", "text", "remotes: [a]", "remotes: {host: text}", "a:\n\tb", "a: 1\na: 2", "a: &a [*a]",
	} {
		if _, err := merge(t, before, "host", ""); !errors.Is(err, ErrClientConfig) {
			t.Errorf("%q: %v", before, err)
		}
	}
}
