//go:build lab

package hints_test

import (
	"os"
	"os/exec"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var userDataCures = []cure{
	{2, "cannot tell whether its launch-index is this machine's", func(s *scene) {
		path := s.userData("user-data", s.anyToken())
		own := lab.ReadFile(s, path)
		lab.WriteFile(s, path, own+"launch-index: 1\n")
		s.fails("--user-data", path)
		lab.WriteFile(s, path, own)
		s.cured("--user-data", path)
	}},
	// The two files stand in for what cloud-init keeps of a template, and of its rendering.
	{2, "cloud-init has rewritten this value", func(s *scene) {
		token := s.anyToken()
		boot := func(typed, rendered string) lab.Result {
			text := "#cloud-config\ntokenjoin:\n  token: " + token + "\n  joins: {default: {owner: OWNER}}\n"
			folder := s.path("lib/cloud/instances/now")
			lab.WriteFile(s, folder+"/user-data.txt", "## template: jinja\n"+strings.Replace(text, "OWNER", typed, 1))
			lab.WriteFile(s, folder+"/cloud-config.txt", strings.Replace(text, "OWNER", rendered, 1))
			join := lab.ThroughShell("mount -n --bind lib /var/lib || exit", s.JoinCommand(once))
			cmd := exec.Command("unshare", append([]string{"--mount"}, join.Args...)...)
			cmd.Env, cmd.Dir = join.Env, join.Dir
			return lab.Exec(s, cmd)
		}
		lab.Must(s, os.MkdirAll(s.path("lib/cloud"), 0o755))
		lab.Must(s, os.Symlink("/var/lib/cloud/instances/now", s.path("lib/cloud/instance")))
		s.shows(boot(`"{{ onwer }}"`, "CI_MISSING_JINJA_VAR/onwer"))
		s.joined(boot(`"{{ owner }}"`, lab.User))
	}},
	{2, "it is a cloud-config with settings, which would be lost", func(s *scene) {
		text := "#cloud-config\ntokenjoin: {token: " + s.anyToken() + ", joins: {default: {owner: app}}}\n"
		path := lab.WriteFile(s, s.path("user-data"), text)
		s.fails("--token-file", path)
		s.cured(s.fromHint(`pass it with (\S+),`), path)
	}},
	{2, "it holds several tokens", func(s *scene) {
		s.Out = ""
		path := s.path("user-data")
		for _, name := range []string{"a", "b"} {
			s.mintInto(path, "--cloud-config", "--join-name", name).Expect(s, 0)
		}
		s.fails("--token-file", path)
		s.GiveConfig(s, "joins: {a: {out: "+s.path("a")+"}, b: {out: "+s.path("b")+"}}")
		s.cured(s.fromHint(`pass it with (\S+),`), path)
	}},
	{2, "holds something other than a one-time token", func(s *scene) {
		path := lab.WriteFile(s, s.path("user-data"), "#cloud-config\nhostname: web\n")
		s.shows(s.mintInto(path))
		s.mintInto(path, s.fromHint(`if it is user-data, add (\S+)`)).Expect(s, 0)
		s.cured("--user-data", path)
	}},
	{2, "the user-data cannot be edited", func(s *scene) {
		path := lab.WriteFile(s, s.path("user-data"), "#!/bin/sh\ndate\n")
		s.shows(s.mintInto(path, "--cloud-config"))
		lab.WriteFile(s, path, "#cloud-config\n"+s.hinted("runcmd")+": [date]\n")
		s.mintInto(path, "--cloud-config").Expect(s, 0)
		s.cured("--user-data", path)
	}},
}

// userData writes a cloud-config that holds the token, and returns its path.
func (s *scene) userData(name, token string) string {
	return lab.WriteFile(s, s.path(name), "#cloud-config\ntokenjoin: {token: "+token+"}\n")
}

func (s *scene) mintInto(path string, flags ...string) lab.Result {
	args := append([]string{"mint", "vault", "--policy", "web", "--file", path}, flags...)
	return lab.Exec(s, s.vault().Tokenjoin(args...))
}
