//go:build lab

package life_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

const year = 365 * 24 * time.Hour

// wantIdle runs a renew that must have no effect at all, and make no connection.
func wantIdle(t *testing.T, m *lab.Machine, outcome string, args ...string) e2e.Tended {
	t.Helper()
	run := lab.Trace{}.Run(t, e2e.Tending(m, "renew", append(args, "--due-only")...))
	// The guest socket is sent requests.
	if slices.ContainsFunc(run.Steps, func(s lab.Step) bool { return s.Call != "send" }) {
		t.Errorf("want no write and no connection, got %v", run.Steps)
	}
	return e2e.WantRenewal(t, run.Result, outcome)
}

// onEachClient runs a test for every way in which a server takes a new certificate.
func onEachClient(t *testing.T, test func(*testing.T, e2e.LXDTarget)) {
	t.Parallel()
	run := func(name string, target func(*testing.T) e2e.LXDTarget) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target(t))
		})
	}
	for _, flavor := range e2e.Flavors {
		for name, projects := range map[string][]string{"": nil, "-restricted": {"default"}} {
			run(flavor.Name+name, func(t *testing.T) e2e.LXDTarget {
				s := e2e.SharedServer(t, flavor)
				return e2e.LXDTarget{Store: s, Listens: s.Address,
					NewToken: func(t *testing.T) lab.Token { return s.Mint(t, projects...) }, Client: flavor}
			})
		}
	}
	for name, kind := range map[string]string{"six certificate": "", "six identity": lab.IdentityToken} {
		run(name, func(t *testing.T) e2e.LXDTarget {
			s := lab.StartSix(t)
			return e2e.LXDTarget{Store: s, Listens: s.Address,
				NewToken: func(*testing.T) lab.Token { return s.Mint(kind, time.Hour) }, Client: lab.LXD}
		})
	}
}

func TestRenewRotatesTheKey(t *testing.T) {
	onEachClient(t, func(t *testing.T, l e2e.LXDTarget) {
		m := l.NewMember(t, l.Address())
		old, settings := e2e.InstalledPair(t, m.Out), filepath.Join(m.Out, "config.yml")
		edited := strings.Replace(lab.ReadFile(t, settings), "default-remote: host", "default-remote:    host", 1)
		lab.WriteFile(t, settings, edited)
		wantIdle(t, m.Machine, "not-due")
		e2e.WantRenewal(t, lab.Trace{Skew: 6 * year}.Run(t, e2e.Tending(m.Machine, "renew")).Result, "not-due")

		for range 2 {
			result := e2e.Tend(t, m.Machine, "renew", "--force")
			e2e.WantRenewal(t, result, "renewed")
			if !m.WantOneIdentity(t, result) || e2e.InstalledPair(t, m.Out).Key == old.Key ||
				lab.ReadFile(t, settings) != edited {
				t.Error("want a new key, and config.yml as the user left it")
			}
			m.Use(t, m.Out)
			old = e2e.InstalledPair(t, m.Out)
		}
		m.Status(t, "--verify").Expect(t, 0)
		wantIdle(t, m.Machine, "not-due")
	})
}

func TestRenewKeepsTheRightsAndRendersAgain(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		for _, projects := range [][]string{nil, {s.NewProject(t), s.NewProject(t)}} {
			m := lab.NewMachine(t)
			rendered, hooks := m.Dir+"/key", m.Dir+"/hooks"
			m.GiveConfig(t, fmt.Sprintf(
				`joins: {default: {files: [{path: %s, template: "{{.client_key}}"}], run: [[sh, -c, "echo >>%s"]]}}`,
				rendered, hooks))
			m.GiveToken(t, s.Mint(t, projects...).Text())
			m.Join(t).Expect(t, 0)
			entry := func() (e map[string]any) {
				s.Call(t, http.MethodGet, "/1.0/certificates/"+e2e.InstalledPair(t, m.Out).Fingerprint(t), nil, &e)
				delete(e, "certificate")
				delete(e, "fingerprint")
				return e
			}
			before := entry()
			e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
			if after := entry(); !reflect.DeepEqual(before, after) {
				t.Errorf("the entry was %v and is %v", before, after)
			}
			if lab.ReadFile(t, rendered) != e2e.InstalledPair(t, m.Out).Key || lab.ReadFile(t, hooks) != "\n\n" {
				t.Error("want the new key rendered, and one more activation")
			}
		}
	})
}

func TestRenewKeepsTheOldCertificateWhileAHookFails(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		token, broken := s.Mint(t), m.Dir+"/broken"
		m.GiveConfig(t, "joins: {default: {run: [[test, '!', -e, "+broken+"]]}}")
		m.GiveToken(t, token.Text())
		m.Join(t).Expect(t, 0)
		lab.WriteFile(t, broken, "")
		e2e.WantFailure(t, e2e.Tend(t, m, "renew", "--force"), e2e.ExitPending, "activation")
		if trusted := s.Certificates(t, token.Name); len(trusted) != 2 {
			t.Errorf("want both certificates trusted, got %v", trusted)
		}
		lab.Must(t, os.Remove(broken))
		e2e.Tend(t, m, "renew").Expect(t, 0)
		e2e.WantTrusted(t, s, token, m.Out)
	})
}

func TestRenewInACluster(t *testing.T) {
	e2e.OnEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		first, second := lab.StartCluster(t, flavor)
		for _, projects := range [][]string{nil, {"default"}} {
			m := e2e.LXDTarget{Store: first, Listens: first.Address,
				NewToken: func(t *testing.T) lab.Token { return first.Mint(t, projects...) },
				Client:   flavor}.NewMember(t, first.Address)
			old := e2e.InstalledPair(t, m.Out)
			m.WantOneIdentity(t, e2e.Tend(t, m.Machine, "renew", "--force"))
			for pair, want := range map[lab.KeyPair]int{old: http.StatusForbidden,
				e2e.InstalledPair(t, m.Out): http.StatusOK} {
				if got := second.CallAs(t, pair, http.MethodGet, "/1.0/instances", nil).HTTPStatus; got != want {
					t.Errorf("the other member answers %d, want %d, with the projects %v", got, want, projects)
				}
			}
		}
	})
}

func TestRenewKilledAtEachStep(t *testing.T) {
	onEachClient(t, func(t *testing.T, l e2e.LXDTarget) {
		m, rotations, lockedOut := l.NewMember(t, l.Address()), 0, 0
		var killer lab.Killer
		for step := 1; ; step++ {
			m.First = e2e.InstalledPair(t, m.Out).Fingerprint(t)
			run := killer.Run(t, e2e.Tending(m.Machine, "renew", "--force"))
			if !run.Killed {
				break
			}
			last := run.Steps[killer.Step-1]
			if betweenRenames := last.From != "" && filepath.Base(last.Path) == "client.key"; !betweenRenames &&
				!m.TrustsFolder(t) {
				lockedOut++
			}
			if run.Count("rename") == 0 { // nothing has begun, and the journal's next write clears this away
				lab.Must(t, os.RemoveAll(m.State+"/.default.json.tokenjoin"))
			}
			next := e2e.Tending(m.Machine, "renew")
			if step%2 == 0 {
				next = m.JoinCommand()
			}
			result := lab.Exec(t, next)
			result.Command += fmt.Sprintf(" (killed before, after %v)", last)
			if m.WantOneIdentity(t, result) {
				rotations++
			}
		}
		m.Use(t, m.Out)
		if unrestricted := filepath.Base(t.Name()) == l.Client.Name; rotations == 0 || unrestricted && lockedOut > 0 {
			t.Errorf("%d rotations were finished, and %d kills left a pair that the server did not trust", rotations,
				lockedOut)
		}
	})
}

// cutEverywhere calls try with the connection cut at one more point each time, until there are no more.
func cutEverywhere(t *testing.T, proxy *lab.Proxy, try func(arm func())) {
	t.Helper()
	for _, moment := range []lab.Moment{lab.AfterRequest, lab.BeforeReply} {
		for piece := int32(1); ; piece++ {
			var seen atomic.Int32
			try(func() { proxy.DropWhen(func(now lab.Moment) bool { return now == moment && seen.Add(1) == piece }) })
			if proxy.DropWhen(nil); seen.Load() == 0 {
				t.Fatal("nothing passed through the proxy")
			} else if seen.Load() < piece {
				break
			}
		}
	}
}

func TestRenewCutAtEachPoint(t *testing.T) {
	onEachClient(t, func(t *testing.T, l e2e.LXDTarget) {
		proxy := lab.NewProxy(t, lab.FreeAddress(), l.Address())
		m := l.NewMember(t, proxy.Address)
		cutEverywhere(t, proxy, func(arm func()) {
			m.First = e2e.InstalledPair(t, m.Out).Fingerprint(t)
			arm()
			if result := e2e.Tend(t, m.Machine, "renew", "--force"); !m.WantOneIdentity(t, result) {
				t.Fatalf("the certificate is the same after %v", result)
			}
		})
		m.Use(t, m.Out)
	})
}

func TestRenewFailsBeforeTheServerIsTold(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		proxy := lab.NewProxy(t, lab.FreeAddress(), s.Address)
		m := e2e.LXDTarget{Store: s, Listens: s.Address, NewToken: func(t *testing.T) lab.Token {
			return s.Mint(t,
				"default")
		}, Client: s.Flavor}.NewMember(t, proxy.Address)
		undo := lab.MakeReadOnly(t, m.Out)
		e2e.WantFailure(t, e2e.Tend(t, m.Machine, "renew", "--force"), e2e.ExitLocal, "read-only")
		undo()
		proxy.DropWhen(func(lab.Moment) bool { return true })
		e2e.WantFailure(t, e2e.Tend(t, m.Machine, "renew", "--force", "--timeout=0"), e2e.ExitUnreached, proxy.Address)
		proxy.DropWhen(nil)
		if m.WantOneIdentity(t, m.Join(t)) {
			t.Error("the certificate was changed")
		}
		s.Revoke(t, m.Token.Name)
		e2e.WantFailure(t, e2e.Tend(t, m.Machine, "renew", "--force"), e2e.ExitRefused, "does not trust")
	})
}

func TestRenewLeavesAlonePairsThatAreNotOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	refused := func(t *testing.T, m *lab.Machine, user string) {
		before := e2e.Tree(t, m.Out, m.State)
		e2e.WantFailure(t, e2e.Tend(t, m, "renew", "--force"), e2e.ExitUsage, user)
		if !maps.Equal(before, e2e.Tree(t, m.Out, m.State)) {
			t.Error("the disk was changed")
		}
		m.Status(t, "--verify").Expect(t, 0)
	}
	t.Run("another join", func(t *testing.T) {
		m, _, _ := e2e.TwoJoins(t)
		refused(t, m, "the join two")
	})
	t.Run("the user's remote", func(t *testing.T) {
		m, _ := e2e.WithOwnRemote(t)
		refused(t, m, "the remote mine")
	})
	t.Run("the user's pair", func(t *testing.T) {
		m, pair := lab.NewMachine(t), lab.NewKeyPair(t, time.Now().Add(-time.Hour))
		lab.WriteFile(t, m.Out+"/client.crt", pair.Certificate)
		lab.WriteFile(t, m.Out+"/client.key", pair.Key)
		token := s.Mint(t)
		m.GiveToken(t, token.Text())
		m.Join(t).Expect(t, 0)
		wantIdle(t, m, "nothing-to-renew", "--force")

		e2e.Tend(t, m, "leave").Expect(t, 0)
		if e2e.InstalledPair(t, m.Out) != pair || len(s.Certificates(t, token.Name)) != 0 {
			t.Error("want the pair kept, and the trust that the token bought given up")
		}
	})
	t.Run("a copy of the machine", func(t *testing.T) {
		m, token := lab.NewMachine(t), s.Mint(t)
		e2e.InInstance(t, s, m).Set(t, e2e.TokenKey, token.Text())
		m.Join(t).Expect(t, 0)
		m.Flags = nil
		e2e.InInstance(t, s, m)
		before := e2e.Tree(t, m.Out, m.State)
		e2e.WantFailure(t, e2e.Tend(t, m, "renew", "--force"), e2e.ExitLocal, "--adopt")
		if !maps.Equal(before, e2e.Tree(t, m.Out, m.State)) {
			t.Error("the disk was changed")
		}

		left := e2e.OnlyTended(t, e2e.Tend(t, m, "leave").Expect(t, 0))
		if len(s.Certificates(t, token.Name)) != 1 || len(left.Chores) != 1 ||
			!strings.Contains(left.Chores[0].What, "copy") {
			t.Errorf("want the original still trusted, and a word on it, from %+v", left)
		}
		e2e.WantOnlyFiles(t, m, "default.json")
	})
}

func TestRenewAndLeaveWithNoJoin(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	for _, verb := range []string{"renew", "leave"} {
		run := lab.Trace{}.Run(t, m.Command(verb, "--state-dir", m.State))
		if run.Expect(t, 0); len(run.Steps) > 0 || run.Stdout != "nothing to "+verb+"\n" {
			t.Errorf("steps %v from %v", run.Steps, run.Result)
		}
		e2e.WantFailure(t, e2e.Tend(t, m, verb, "typo"), e2e.ExitUsage, `no join named "typo"`)
		e2e.WantFailure(t, e2e.Tend(t, m, verb, "../etc"), e2e.ExitUsage)
		e2e.WantFailure(t, e2e.Tend(t, m, verb, "--timeout=-1s"), e2e.ExitUsage, "negative")
	}
	lab.WriteFile(t, m.State+"/default.json", "{")
	for _, verb := range []string{"renew", "leave"} {
		e2e.WantFailure(t, e2e.Tend(t, m, verb), e2e.ExitLocal, "damaged")
	}
}
