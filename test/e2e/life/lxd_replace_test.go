//go:build lab

package life_test

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func joinLXD(t *testing.T, s *lab.Server, m *lab.Machine, projects ...string) (lab.Token, lab.Result) {
	t.Helper()
	token := s.Mint(t, projects...)
	m.GiveToken(t, token.Text())
	return token, m.Join(t, "--json").Expect(t, 0)
}

func otherLXD(t *testing.T, s *lab.Server) *lab.Server {
	if s.Flavor == lab.LXD {
		return e2e.SharedServer(t, lab.Incus)
	}
	return e2e.SharedServer(t, lab.LXD)
}

// wantLXDKeys checks which files on the whole machine, apart from its journal, hold a private key.
func wantLXDKeys(t *testing.T, m *lab.Machine, want ...string) {
	t.Helper()
	var got []string
	for path, file := range e2e.Tree(t, m.Dir) {
		if strings.Contains(file.Content, "PRIVATE KEY") && (len(want) == 0 || filepath.Dir(path) != m.State) {
			got = append(got, path)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("private keys are in %v, want %v", got, want)
	}
}

func wantNoFileIn(t *testing.T, dirs ...string) {
	t.Helper()
	for path, file := range e2e.Tree(t, dirs...) {
		if file.Mode.IsRegular() {
			t.Errorf("%s is left", path)
		}
	}
}

// onEachLXDEnding runs a test on each flavor, once with leave and once with reset.
func onEachLXDEnding(t *testing.T, test func(t *testing.T, s *lab.Server, m *lab.Machine, end func())) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		t.Run("leave", func(t *testing.T) {
			m := lab.NewMachine(t)
			test(t, s, m, func() { e2e.Tend(t, m, "leave").Expect(t, 0) })
		})
		t.Run("reset", func(t *testing.T) {
			m := lab.NewMachine(t)
			test(t, s, m, func() { lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0) })
		})
	})
}

func TestLXDSecondTokenEndsOnlyWhatItReplaces(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		other := otherLXD(t, s)
		first, _ := joinLXD(t, s, m)
		t.Log("the same key, which is trusted already")
		joinLXD(t, s, m)
		e2e.WantTrusted(t, s, first, m.Out)

		t.Log("another server")
		second, _ := joinLXD(t, other, m)
		if got := s.Certificates(t, first.Name); len(got) > 0 {
			t.Errorf("the first server still trusts %v", got)
		}
		wantLXDKeys(t, m, m.Out+"/client.key")

		t.Log("another key")
		own := e2e.NewPair(t)
		e2e.InstallPair(t, m.Out, own)
		third, _ := joinLXD(t, other, m)
		e2e.WantTrusted(t, other, third, m.Out)
		if got := other.Certificates(t, second.Name); len(got) > 0 {
			t.Errorf("the server still trusts %v", got)
		}

		t.Log("the user's key, for another server")
		fourth, _ := joinLXD(t, s, m)
		e2e.WantTrusted(t, s, fourth, m.Out)
		if got := other.Certificates(t, third.Name); len(got) > 0 || e2e.InstalledPair(t, m.Out) != own {
			t.Errorf("want the user's pair kept, and no longer trusted as %v", got)
		}
	})
}

func TestLXDSecondTokenListsWhatItCannotRevoke(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		first, _ := joinLXD(t, s, m, "default")
		_, result := joinLXD(t, otherLXD(t, s), m)
		steps := e2e.OnlyTended(t, result).Chores
		if len(steps) != len(s.Certificates(t, first.Name)) {
			t.Fatalf("want a step for each certificate that is left, from %v", result)
		}
		for _, step := range steps {
			e2e.DoChore(t, s.AdminCommand(t), step.Command)
		}
		if got := s.Certificates(t, first.Name); len(got) > 0 {
			t.Errorf("the first server still trusts %v", got)
		}
	})
}

func TestLXDSecondTokenSparesAnotherJoinsCertificate(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		joinLXD(t, s, m)
		m.GiveToken(t, s.Mint(t).Text())
		m.Join(t, "two").Expect(t, 0)
		m.GiveToken(t, otherLXD(t, s).Mint(t).Text())
		m.Join(t, "default").Expect(t, 0)
		m.Status(t, "--verify").Expect(t, 0)
	})
}

func TestLXDMoveLeavesNothingBehind(t *testing.T) {
	onEachLXDEnding(t, func(t *testing.T, s *lab.Server, m *lab.Machine, end func()) {
		token, _ := joinLXD(t, s, m)
		first := m.Out
		m.Out += "-moved"
		m.Join(t).Expect(t, 0)
		wantNoFileIn(t, first)

		m.GiveConfig(t, "joins: {default: {lxd: {remote: renamed}}}")
		m.Join(t).Expect(t, 0)
		e2e.WantOnlyFiles(t, m, "client.crt", "client.key", "config.yml", "default.json", "renamed.crt")
		if config := lab.ReadFile(t, m.Out+"/config.yml"); strings.Contains(config, "host") {
			t.Errorf("the old remote is still in %s", config)
		}
		e2e.WantTrusted(t, s, token, m.Out) // through the default remote

		end()
		wantNoFileIn(t, first, m.Out)
		wantLXDKeys(t, m)
	})
}

func TestLXDMoveOfTheUsersPairLeavesOnlyTheOriginal(t *testing.T) {
	onEachLXDEnding(t, func(t *testing.T, s *lab.Server, m *lab.Machine, end func()) {
		first := m.Out
		e2e.InstallPair(t, first, e2e.NewPair(t))
		joinLXD(t, s, m)
		m.Out += "-moved"
		m.Join(t).Expect(t, 0)
		e2e.WantClientWorks(t, s, m.Out)
		end()
		wantNoFileIn(t, m.Out)
		wantLXDKeys(t, m, first+"/client.key")
	})
}

func TestLXDMoveRemembersAPairThatHadToStay(t *testing.T) {
	t.Parallel()
	m, _ := e2e.WithOwnRemote(t)
	first := m.Out
	m.Out += "-moved"
	m.Join(t).Expect(t, 0)
	e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
	joinLXD(t, e2e.SharedServer(t, lab.LXD), m)
	e2e.WantClientWorks(t, e2e.SharedServer(t, lab.Incus), first, "mine:")

	lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
	wantLXDKeys(t, m)
}

func TestLXDMoveOverwritesNoRemoteOfTheUser(t *testing.T) {
	t.Parallel()
	m, _ := e2e.WithOwnRemote(t)
	m.GiveConfig(t, "joins: {default: {lxd: {remote: mine}}}")
	before := e2e.Tree(t, m.Out)
	if m.Join(t).Expect(t, e2e.ExitUsage); !maps.Equal(before, e2e.Tree(t, m.Out)) {
		t.Error("the folder was changed")
	}
	m.GiveConfig(t, "joins: {default: {lxd: {remote: ours}}}")
	m.Join(t).Expect(t, 0)
	e2e.WantOnlyFiles(t, m, "client.crt", "client.key", "config.yml", "default.json", "mine.crt", "ours.crt")
	e2e.WantClientWorks(t, e2e.SharedServer(t, lab.Incus), m.Out, "mine:")
}

// Terraform's provider gives a Consul join the name `default`.
func TestLXDOutlastsAConsulTokenOfItsName(t *testing.T) {
	onEachLXDEnding(t, func(t *testing.T, s *lab.Server, m *lab.Machine, end func()) {
		token, _ := joinLXD(t, s, m)
		before, ticket := e2e.InstalledPair(t, m.Out), e2e.SharedConsul(t).NewTicket(t)
		lxdOut := m.Out
		m.Out += "-consul"
		m.GiveToken(t, ticket.Text())
		m.Join(t, "default").Expect(t, 0)
		ticket.Use(t, m.Out)

		e2e.Tend(t, m, "renew", "--force").Expect(t, 0)
		if e2e.WantTrusted(t, s, token, lxdOut); e2e.InstalledPair(t, lxdOut) == before {
			t.Error("the LXD certificate was not renewed")
		}
		end()
		wantNoFileIn(t, lxdOut, m.Out)
		wantLXDKeys(t, m)
		if got := s.Certificates(t, token.Name); (len(got) == 0) != strings.HasSuffix(t.Name(), "leave") {
			t.Errorf("the server trusts %v", got)
		}
	})
}

// A pair that tokenjoin made on another machine may be in every machine of an image.
func TestLXDSuppliedPairIsTheUsersWhoeverMadeIt(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		maker := lab.NewMachine(t)
		token, _ := joinLXD(t, s, maker)
		e2e.InstallPair(t, m.Out, e2e.InstalledPair(t, maker.Out))
		joinLXD(t, s, m)
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "nothing-to-renew")
		e2e.Tend(t, m, "leave").Expect(t, 0)
		wantLXDKeys(t, m, m.Out+"/client.key")
		e2e.WantTrusted(t, s, token, maker.Out)
	})
}
