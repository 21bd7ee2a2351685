package e2e_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDRevokedKeyIsNeverOfferedAgain(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		var token lab.Token
		var used []lab.KeyPair
		join := func(when string) {
			t.Helper()
			token = s.Mint(t)
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			wantTrusted(t, s, token, m.Out)
			pair := installedPair(t, m.Out)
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
		installPair(t, m.Out, used[0])
		join("with an old pair restored")

		tend(t, m, "renew", "--force").Expect(t, 0)
		installPair(t, m.Out, used[len(used)-1])
		join("with the pair from before a renewal")

		s.Revoke(t, token.Name)
		m.GiveToken(t, token.At("127.0.0.1:1", s.Address).Text())
		m.Join(t)
		join("after a spent token was offered")
	})
}

func TestLXDRevokedPairOfTheUserStays(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		own := newPair(t)
		installPair(t, m.Out, own)
		for range 2 {
			token := s.Mint(t)
			m.GiveToken(t, token.Text())
			m.Join(t).Expect(t, 0)
			if wantTrusted(t, s, token, m.Out); installedPair(t, m.Out) != own {
				t.Fatal("the user's pair was replaced")
			}
			s.Revoke(t, token.Name)
		}
	})
}

func TestLXDRevokedPairThatAnotherServerTrusts(t *testing.T) {
	t.Parallel()
	s, other := sharedServer(t, lab.LXD), sharedServer(t, lab.Incus)
	for name, cure := range map[string]func(*testing.T, *lab.Machine){
		"its own folder":   func(_ *testing.T, m *lab.Machine) { m.Out += "-own" },
		"the other leaves": func(t *testing.T, m *lab.Machine) { tend(t, m, "leave", "two").Expect(t, 0) },
		"after leaving": func(t *testing.T, m *lab.Machine) {
			tend(t, m, "leave", "one").Expect(t, 0)
			m.Join(t, "one").Expect(t, exitUsage)
			m.Out += "-own"
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, one, _ := twoJoins(t)
			revoked, fresh := installedPair(t, m.Out), s.Mint(t)
			s.Revoke(t, one.Name)
			m.GiveToken(t, fresh.Text())
			m.Join(t, "one").Expect(t, exitUsage)
			wantLive(t, s, fresh)
			wantClientWorks(t, other, m.Out, "two:")

			cure(t, m)
			m.Join(t, "one").Expect(t, 0)
			got := s.Certificates(t, fresh.Name)
			if len(got) != 1 || got[0] == revoked.Fingerprint(t) {
				t.Fatalf("the server trusts %v", got)
			}
			wantClientWorks(t, s, m.Out, "one:")
		})
	}
}

func TestLXDRevokedPairThatARemoteUses(t *testing.T) {
	t.Parallel()
	s := sharedServer(t, lab.LXD)
	m, token := withOwnRemote(t)
	s.Revoke(t, token.Name)
	fresh := s.Mint(t)
	m.GiveToken(t, fresh.Text())
	m.Join(t).Expect(t, exitUsage)
	wantLive(t, s, fresh)
	wantClientWorks(t, sharedServer(t, lab.Incus), m.Out, "mine:")
}
