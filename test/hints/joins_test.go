//go:build lab

package hints_test

import (
	"fmt"
	"os"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var joinsCures = []cure{
	{2, "the token and the config name different joins", func(s *scene) {
		const config = "joins: {maas: {out: %s, lxd: {remote: mine}, %s}}"
		out, userData := s.Out, s.userData("user-data", s.lxd().Mint(s).Text())
		s.Out, s.Flags = "", []string{"--user-data", userData}
		s.GiveConfig(s, fmt.Sprintf(config, out, ""))
		s.fails()
		s.GiveConfig(s, fmt.Sprintf(config, out, s.fromHint(`(source: \{.*?\})`)))
		s.cured()
		s.output(lab.LXD.Client(s, out, "info", "mine:"))
	}},
	{2, "one token for two joins", func(s *scene) {
		token := s.anyToken()
		s.twoJoins(token, token, "a.conf", "b.conf")
		s.fails()
		lab.WriteFile(s, s.path("b.token"), s.anyToken())
		s.cured()
	}},
	{2, "two uses of one file", func(s *scene) {
		a, b := s.anyToken(), s.anyToken()
		s.twoJoins(a, b, "app.conf", "app.conf")
		s.fails()
		s.twoJoins(a, b, "a.conf", "b.conf")
		s.cured()
	}},
	{1, "the journal has no record of files that may hold credentials", func(s *scene) {
		s.give(s.anyToken())
		s.configure("out: %s", s.Out)
		s.join().Expect(s, 0)
		leave := func(state string) lab.Result {
			config := s.path("given/config.yaml")
			return lab.Exec(s, s.Command("leave", "--all", "--state-dir", state, "--config", config))
		}
		s.shows(leave(s.path("elsewhere")))
		s.succeeds(leave(s.State))
		if _, err := os.Stat(s.path("out/tokenjoin.token")); err == nil {
			s.Error("the credentials are still there")
		}
	}},
}

// twoJoins configures the joins a and b, each with a token and a file to render.
func (s *scene) twoJoins(tokenA, tokenB, fileA, fileB string) {
	join := func(name, token, file string) string {
		return fmt.Sprintf("%s: {out: %s, source: {file: %s}, files: [{path: %s, template: %[1]s}]}",
			name, s.path(name), lab.WriteFile(s, s.path(name+".token"), token), s.path(file))
	}
	s.Out = ""
	s.GiveConfig(s, "joins: {"+join("a", tokenA, fileA)+", "+join("b", tokenB, fileB)+"}")
}
