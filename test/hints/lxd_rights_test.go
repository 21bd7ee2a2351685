//go:build lab

package hints_test

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var lxdRightsCures = []cure{
	{2, "the server no longer trusts the key pair", func(s *scene) {
		revoked := s.lxd().Mint(s)
		s.give(lab.StartServer(s, lab.LXD).Mint(s).Text())
		s.join("other", patiently).Expect(s, 0)
		s.give(revoked.Text())
		s.join(patiently).Expect(s, 0)
		s.lxd().Revoke(s, revoked.Name)
		s.give(s.lxd().Mint(s).Text())
		s.fails("default")
		s.Out += "-own"
		s.cured("default")
	}},
	{2, "has a pending token with other rights than these", func(s *scene) {
		name := lab.UniqueName("client")
		s.mintLXD("--name", name).Expect(s, 0)
		s.shows(s.mintLXD("--name", name, "--projects", "default"))
		s.replace(s.mintLXD("--name", name, "--projects", "default", "--replace").Expect(s, 0).Stdout)
		s.cured()
	}},
	{2, "has a pending token with other rights than these", func(s *scene) {
		flags := []string{"--name", s.lxd().Mint(s).Name, "--projects", "default"}
		s.shows(s.mintLXD(flags...))
		s.lxd().Admin(s, strings.Fields(s.hinted("lxc"))[1:]...)
		s.replace(s.mintLXD(flags...).Expect(s, 0).Stdout)
		s.cured()
	}},
	{2, "belongs to another instance", func(s *scene) {
		name, first, second := lab.UniqueName("client"), s.lxd().NewInstance(s), s.lxd().NewInstance(s)
		s.Flags = []string{"--lxd-socket", second.Socket}
		s.mintLXD("--name", name, "--instance", first.Name).Expect(s, 0)
		s.shows(s.mintLXD("--name", name, "--instance", second.Name))
		s.mintLXD("--name", name, "--instance", second.Name, "--replace").Expect(s, 0)
		s.cured()
	}},
}

func (s *scene) mintLXD(flags ...string) lab.Result {
	return lab.Exec(s, s.lxd().NewOperator(s).Command(append([]string{"mint", "lxd"}, flags...)...))
}
