//go:build lab

package sources_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// inRunFolder leaves a token where every machine of the lab finds it, so the test must not be parallel.
func inRunFolder(t *testing.T, name, token string) string {
	t.Cleanup(func() { _ = os.RemoveAll("/run/tokenjoin") })
	return lab.WriteFile(t, "/run/tokenjoin/"+name, token)
}

func TestMisnamedTokenIsKeptUntilCured(t *testing.T) {
	s := e2e.SharedServer(t, lab.LXD)
	for source, give := range map[string]func(*testing.T, *lab.Machine, string){
		"file": func(t *testing.T, _ *lab.Machine, token string) { inRunFolder(t, "token", token) },
		"instance key": func(t *testing.T, m *lab.Machine, token string) {
			e2e.InInstance(t, s, m).Set(t, "user.tokenjoin.token", token)
		},
		"cloud-config": func(t *testing.T, m *lab.Machine, token string) { byUserData(t, m, token) },
	} {
		for _, cure := range []string{"rename", "source"} {
			t.Run(source+"/"+cure, func(t *testing.T) {
				m, token := lab.NewMachine(t), s.Mint(t)
				out := m.Out
				m.Out = ""
				give(t, m, token.Text())
				configure := func(name, more string) {
					m.GiveConfig(t, fmt.Sprintf("joins: {%s: {out: %s, lxd: {remote: mine}, %s}}", name, out, more))
				}
				configure("maas", "")
				e2e.WantFailure(t, m.Check(t), e2e.ExitUsage, "maas", "default")
				e2e.WantFailure(t, m.Check(t, "maas"), e2e.ExitNoToken, "maas", "default")
				refused := m.Join(t, "--timeout=1h")
				e2e.WantFailure(t, refused, e2e.ExitUsage, "maas", "default")
				e2e.WantFailure(t, m.Join(t, "--if-present"), e2e.ExitUsage, "maas", "default")
				e2e.WantLive(t, s, token)

				if cure == "rename" {
					configure("default", "")
				} else {
					configure("maas", regexp.MustCompile(`source: \{.*?\}`).FindString(refused.Stderr))
				}
				m.Join(t).Expect(t, 0)
				m.Join(t).Expect(t, 0)
				e2e.WantClientWorks(t, s, out, "mine")
			})
		}
	}
}

func TestMisnamedTokenOfAnotherKindIsSpentWithAWarning(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	m.Out = ""
	token := s.Mint(t)
	inRunFolder(t, "token", token.Text())
	nearMiss := inRunFolder(t, "not a name.token", "x")
	m.GiveConfig(t, "joins: {secrets: {vault: {namespace: team}}}")
	for _, result := range []lab.Result{m.Check(t, "--if-present"), m.Join(t, "--if-present")} {
		if result.Expect(t, 0); !strings.Contains(result.Stderr, `"secrets"`) ||
			!strings.Contains(result.Stderr, nearMiss) {
			t.Errorf("want a warning of the idle join and of the near miss from %v", result)
		}
	}
	if s.Pending(t, token) {
		t.Error("the token was not spent")
	}
}

func TestOneTicketUnderTwoNamesIsNoTheft(t *testing.T) {
	for kind, mint := range map[string]func(*testing.T) string{
		"vault":  func(t *testing.T) string { return e2e.SharedVault(t).Mint(t, "--policy", "default") },
		"nomad":  func(t *testing.T) string { l := e2e.NewNomadLedger(t); return l.Mint(t, l.Address()).Text() },
		"consul": func(t *testing.T) string { return e2e.SharedConsul(t).NewTicket(t).Line },
	} {
		t.Run(kind, func(t *testing.T) {
			m, ticket := lab.NewMachine(t), mint(t)
			m.GiveConfig(t, "joins: {b: {out: "+m.Out+"}}")
			m.Out = ""
			copies := []string{inRunFolder(t, "token", ticket), inRunFolder(t, "b.token", ticket)}
			for _, result := range []lab.Result{m.Check(t, "--json"), m.Join(t, "--json"), m.Join(t, "--json")} {
				if e2e.OnlyJoin(t, result.Expect(t, 0)).Name != "b" {
					t.Errorf("want the configured join from %v", result)
				}
			}
			if e2e.Exists(copies[0]) || e2e.Exists(copies[1]) {
				t.Error("a copy of the ticket is left")
			}
		})
	}
	t.Run("both configured", func(t *testing.T) {
		m := e2e.NewJoinPair(t)
		lab.WriteFile(t, m.Dir+"/b.token", m.A.Line)
		m.Configure(t, nil, nil)
		for _, result := range []lab.Result{m.Check(t), m.Join(t), m.Join(t, "b"), m.Check(t)} {
			e2e.WantFailure(t, result, e2e.ExitUsage, `"a"`, m.Dir+"/b.token")
		}
		m.A.Use(t, m.Dir+"/a")
	})
}

func TestCheckBesideARunningJoinIsNoTheft(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	proxy := lab.NewProxy(t, lab.FreeAddress(), v.Address())
	a := e2e.Contract{Target: e2e.VaultTarget{VaultCluster: v, Flags: []string{"--policy", "default"}},
		Deliver: e2e.ByFile}.Attempt(t, proxy.Address)
	spent, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(spent); <-resume })
	proxy.DropWhen(func(lab.Moment) bool {
		if a.Grants(t) > 0 {
			hold()
		}
		return false
	})
	joining := lab.Start(t, a.JoinCommand())
	<-spent
	args := append([]string{"check", "--json", "--timeout=1m", "--state-dir", a.State, "--address", v.Address()},
		a.Flags...)
	checking := lab.Start(t, a.Command(args...))
	func() {
		defer close(resume)
		e2e.AwaitProgress(t, checking)
	}()
	a.WantJoined(t, joining.Wait(t))
	checking.Wait(t).Expect(t, 0)
}
