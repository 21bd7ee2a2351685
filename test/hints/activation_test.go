//go:build lab

package hints_test

import (
	"github.com/tokenjoin/tokenjoin/test/lab"
)

var activationCures = []cure{
	{1, "cannot render …", func(s *scene) {
		name := lab.UniqueName("app")
		s.vault().Put(s, name, map[string]any{"key": "value"})
		s.give(s.vault().Mint(s, "--policy", s.vault().NewPolicy(s, "secret/data/"+name)))
		const config = "vault: {read: {app: secret/%s}}, files: [{path: %s, template: '{{.secrets.app.%s}}'}]"
		s.configure(config, name, s.path("rendered"), "typo")
		s.fails()
		s.configure(config, name, s.path("rendered"), "key")
		s.cured()
		s.wantFile("rendered", "value")
	}},
	{6, "cannot restart …", ranInstead("restart: [web.service]")},
	{6, "correct the command, then run again", ranInstead("run: [[/bin/false]]")},
}

func ranInstead(wrong string) func(*scene) {
	return func(s *scene) {
		s.give(s.anyToken())
		s.configure("%s", wrong)
		s.fails()
		s.configure("run: [[touch, %s]]", s.path("ran"))
		s.cured()
		s.wantFile("ran", "")
	}
}

func (s *scene) wantFile(name, content string) {
	s.Helper()
	if got := lab.ReadFile(s, s.path(name)); got != content {
		s.Errorf("%s holds %q, not %q", name, got, content)
	}
}
