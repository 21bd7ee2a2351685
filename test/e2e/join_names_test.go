package e2e_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// inRunFolder leaves a token where every machine of the lab finds it, so the test must not be parallel.
func inRunFolder(t *testing.T, name, token string) string {
	t.Cleanup(func() { _ = os.RemoveAll("/run/tokenjoin") })
	return lab.WriteFile(t, "/run/tokenjoin/"+name, token)
}

func TestMisnamedTokenIsKeptUntilCured(t *testing.T) {
	s := sharedServer(t, lab.LXD)
	for source, give := range map[string]func(*testing.T, *lab.Machine, string){
		"file": func(t *testing.T, _ *lab.Machine, token string) { inRunFolder(t, "token", token) },
		"instance key": func(t *testing.T, m *lab.Machine, token string) {
			inInstance(t, s, m).Set(t, "user.tokenjoin.token", token)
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
				wantFailure(t, m.Check(t), exitUsage, "maas", "default")
				wantFailure(t, m.Check(t, "maas"), exitNoToken, "maas", "default")
				refused := m.Join(t, "--timeout=1h")
				wantFailure(t, refused, exitUsage, "maas", "default")
				wantFailure(t, m.Join(t, "--if-present"), exitUsage, "maas", "default")
				wantLive(t, s, token)

				if cure == "rename" {
					configure("default", "")
				} else {
					configure("maas", regexp.MustCompile(`source: \{.*?\}`).FindString(refused.Stderr))
				}
				m.Join(t).Expect(t, 0)
				m.Join(t).Expect(t, 0)
				wantClientWorks(t, s, out, "mine")
			})
		}
	}
}

func TestMisnamedTokenOfAnotherKindIsSpentWithAWarning(t *testing.T) {
	s, m := sharedServer(t, lab.LXD), lab.NewMachine(t)
	m.Out = ""
	token := s.Mint(t)
	inRunFolder(t, "token", token.Text())
	nearMiss := inRunFolder(t, "not a name.token", "x")
	m.GiveConfig(t, "joins: {secrets: {vault: {namespace: team}}}")
	for _, result := range []lab.Result{m.Check(t, "--if-present"), m.Join(t, "--if-present")} {
		if result.Expect(t, 0); !strings.Contains(result.Stderr, `"secrets"`) || !strings.Contains(result.Stderr, nearMiss) {
			t.Errorf("want a warning of the idle join and of the near miss from %v", result)
		}
	}
	if s.Pending(t, token) {
		t.Error("the token was not spent")
	}
}

func TestOneTicketUnderTwoNamesIsNoTheft(t *testing.T) {
	for kind, mint := range map[string]func(*testing.T) string{
		"vault":  func(t *testing.T) string { return sharedVault(t).Mint(t, "--policy", "default") },
		"nomad":  func(t *testing.T) string { l := newNomadLedger(t); return l.mint(t, l.address()).text() },
		"consul": func(t *testing.T) string { return sharedConsul(t).newTicket(t).line },
	} {
		t.Run(kind, func(t *testing.T) {
			m, ticket := lab.NewMachine(t), mint(t)
			m.GiveConfig(t, "joins: {b: {out: "+m.Out+"}}")
			m.Out = ""
			copies := []string{inRunFolder(t, "token", ticket), inRunFolder(t, "b.token", ticket)}
			for _, result := range []lab.Result{m.Check(t, "--json"), m.Join(t, "--json"), m.Join(t, "--json")} {
				if onlyJoin(t, result.Expect(t, 0)).Name != "b" {
					t.Errorf("want the configured join from %v", result)
				}
			}
			if exists(copies[0]) || exists(copies[1]) {
				t.Error("a copy of the ticket is left")
			}
		})
	}
	t.Run("both configured", func(t *testing.T) {
		m := newJoinPair(t)
		lab.WriteFile(t, m.Dir+"/b.token", m.a.line)
		m.configure(t, nil, nil)
		for _, result := range []lab.Result{m.Check(t), m.Join(t), m.Join(t, "b"), m.Check(t)} {
			wantFailure(t, result, exitUsage, `"a"`, m.Dir+"/b.token")
		}
		m.a.use(t, m.Dir+"/a")
	})
}

func TestCheckBesideARunningJoinIsNoTheft(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	proxy := lab.NewProxy(t, lab.FreeAddress(), v.Address())
	a := contract{vaultTarget{v, []string{"--policy", "default"}}, byFile}.attempt(t, proxy.Address)
	spent, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(spent); <-resume })
	proxy.DropWhen(func(lab.Moment) bool {
		if a.grants(t) > 0 {
			hold()
		}
		return false
	})
	joining := lab.Start(t, a.JoinCommand())
	<-spent
	args := append([]string{"check", "--json", "--timeout=1m", "--state-dir", a.State, "--address", v.Address()}, a.Flags...)
	checking := lab.Start(t, a.Command(args...))
	func() {
		defer close(resume)
		awaitProgress(t, checking)
	}()
	a.wantJoined(t, joining.Wait(t))
	checking.Wait(t).Expect(t, 0)
}
