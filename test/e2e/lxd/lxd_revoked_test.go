//go:build lab

package lxd_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDRevokedKeyIsNeverOfferedAgain(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		var token lab.Token
		var used []lab.KeyPair
		join := func(when string) {
			t.Helper()
			token = s.Mint(t)
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			e2e.WantTrusted(t, s, token, m.Out)
			pair := e2e.InstalledPair(t, m.Out)
			if copies, _ := filepath.Glob(m.Out + "/client.key.*"); slices.Contains(used, pair) || len(copies) > 0 {
				t.Fatalf("%s, an old key is trusted again, or kept in %v", when, copies)
			}
			used = append(used, pair)
		}
		join("at first")
		s.Revoke(t, token.Name)
		join("after a revocation")

		s.Revoke(t, token.Name)
		lab.Must(t, os.RemoveAll(m.State))
		join("with the journal lost")

		s.Revoke(t, token.Name)
		e2e.InstallPair(t, m.Out, used[0])
		join("with an old pair restored")

		e2e.Tend(t, m, "renew", "--force").Expect(t, 0)
		e2e.InstallPair(t, m.Out, used[len(used)-1])
		join("with the pair from before a renewal")

		s.Revoke(t, token.Name)
		m.GiveToken(t, token.At("127.0.0.1:1", s.Address).Text())
		m.Join(t)
		join("after a spent token was offered")
	})
}

func TestLXDRevokedPairOfTheUserStays(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		own := e2e.NewPair(t)
		e2e.InstallPair(t, m.Out, own)
		for range 2 {
			token := s.Mint(t)
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			if e2e.WantTrusted(t, s, token, m.Out); e2e.InstalledPair(t, m.Out) != own {
				t.Fatal("the user's pair was replaced")
			}
			s.Revoke(t, token.Name)
		}
	})
}

func TestLXDRevokedPairThatAnotherServerTrusts(t *testing.T) {
	t.Parallel()
	s, other := e2e.SharedServer(t, lab.LXD), e2e.SharedServer(t, lab.Incus)
	for name, cure := range map[string]func(*testing.T, *lab.Machine){
		"its own folder":   func(_ *testing.T, m *lab.Machine) { m.Out += "-own" },
		"the other leaves": func(t *testing.T, m *lab.Machine) { e2e.Tend(t, m, "leave", "two").Expect(t, 0) },
		"after leaving": func(t *testing.T, m *lab.Machine) {
			e2e.Tend(t, m, "leave", "one").Expect(t, 0)
			m.Join(t, "one").Expect(t, e2e.ExitUsage)
			m.Out += "-own"
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, one, _ := e2e.TwoJoins(t)
			revoked, fresh := e2e.InstalledPair(t, m.Out), s.Mint(t)
			s.Revoke(t, one.Name)
			m.GiveToken(t, fresh.Text())
			m.Join(t, "one").Expect(t, e2e.ExitUsage)
			e2e.WantLive(t, s, fresh)
			e2e.WantClientWorks(t, other, m.Out, "two:")

			cure(t, m)
			m.Join(t, "one").Expect(t, 0)
			got := s.Certificates(t, fresh.Name)
			if len(got) != 1 || got[0] == revoked.Fingerprint(t) {
				t.Fatalf("the server trusts %v", got)
			}
			e2e.WantClientWorks(t, s, m.Out, "one:")
		})
	}
}

func TestLXDRevokedPairThatARemoteUses(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	m, token := e2e.WithOwnRemote(t)
	s.Revoke(t, token.Name)
	fresh := s.Mint(t)
	m.GiveToken(t, fresh.Text())
	m.Join(t).Expect(t, e2e.ExitUsage)
	e2e.WantLive(t, s, fresh)
	e2e.WantClientWorks(t, e2e.SharedServer(t, lab.Incus), m.Out, "mine:")
}
