//go:build lab

package lxd_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// These tests rest on a stand-in for LXD 6.

func onEachKindOfToken(t *testing.T, test func(t *testing.T, s *lab.Six, kind string)) {
	t.Parallel()
	for name, kind := range map[string]string{"certificate": "", "identity": lab.IdentityToken} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, lab.StartSix(t), kind)
		})
	}
}

func TestSixContract(t *testing.T) {
	onEachKindOfToken(t, func(t *testing.T, s *lab.Six, kind string) {
		mint := func(*testing.T) lab.Token { return s.Mint(kind, time.Hour) }
		e2e.Contract{Target: e2e.LXDTarget{Store: s, Listens: s.Address, NewToken: mint, Client: lab.LXD},
			Deliver: e2e.ByFile}.Run(t)
	})
}

func TestSixIsNeverSentAPassword(t *testing.T) {
	onEachKindOfToken(t, func(t *testing.T, s *lab.Six, kind string) {
		m := lab.NewMachine(t)
		m.GiveToken(t, s.Mint(kind, time.Hour).Text())
		m.Join(t).Expect(t, 0)
		if slices.Contains(s.Refusals(), http.StatusNotImplemented) {
			t.Error("the token was sent in the password field")
		}
	})
}

func TestSixNameThatIsTakenIsGivenAsTheCause(t *testing.T) {
	t.Parallel()
	s, old, rebuilt := lab.StartSix(t), lab.NewMachine(t), lab.NewMachine(t)
	old.GiveToken(t, s.MintFor("web", "", time.Hour).Text())
	old.Join(t).Expect(t, 0)
	rebuilt.GiveToken(t, s.MintFor("web", "", time.Hour).Text())
	e2e.WantFailure(t, rebuilt.Join(t), e2e.ExitRefused, lxdapi.ErrNameTaken.Error(), `"web"`, "tokenjoin revoke lxd")
}

func TestSixExpiredTokenIsFinal(t *testing.T) {
	onEachKindOfToken(t, func(t *testing.T, s *lab.Six, kind string) {
		m := lab.NewMachine(t)
		m.GiveToken(t, s.Mint(kind, -time.Minute).Text())
		e2e.WantFailure(t, m.Join(t), e2e.ExitRefused, "expired")
		if refusals := s.Refusals(); len(refusals) != 1 {
			t.Errorf("want one request, got refusals %v", refusals)
		}
	})
}

func TestSixFreshTokenOnTrustedMachine(t *testing.T) {
	onEachKindOfToken(t, func(t *testing.T, s *lab.Six, kind string) {
		m := lab.NewMachine(t)
		m.GiveToken(t, s.Mint(kind, time.Hour).Text())
		m.Join(t).Expect(t, 0)

		fresh := s.Mint(kind, time.Hour)
		path := m.GiveToken(t, fresh.Text())
		result := m.Join(t).Expect(t, 0)
		if s.Pending(t, fresh) || e2e.Exists(path) {
			t.Errorf("the fresh token is live or still in place after %v", result)
		}
		lab.Exec(t, lab.LXD.Client(t, m.Out, "query", "/1.0/instances")).Expect(t, 0)
	})
}
