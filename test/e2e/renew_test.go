package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const year = 365 * 24 * time.Hour

// tending returns renew or leave, with the machine's config and guest socket.
func tending(m *lab.Machine, verb string, args ...string) *exec.Cmd {
	all := []string{verb, "--json", "--state-dir", m.State}
	for flag := range slices.Chunk(m.Flags, 2) {
		if flag[0] == "--config" || flag[0] == "--lxd-socket" {
			all = append(all, flag...)
		}
	}
	return m.Command(append(all, args...)...)
}

func tend(t *testing.T, m *lab.Machine, verb string, args ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, tending(m, verb, args...))
}

type tended struct {
	State, Renewal string
	Expires        time.Time
	Notes, Removed []string
	Copies         []copyReport
	Chores         []struct{ What, Command string } `json:"for_operator"`
}

func onlyTended(t *testing.T, result lab.Result) tended {
	t.Helper()
	var r struct{ Joins []tended }
	if json.Unmarshal([]byte(result.Stdout), &r) != nil || len(r.Joins) != 1 {
		t.Fatalf("want one join from %v", result)
	}
	return r.Joins[0]
}

func wantRenewal(t *testing.T, result lab.Result, outcome string) tended {
	t.Helper()
	j := onlyTended(t, result.Expect(t, 0))
	if j.Renewal != outcome {
		t.Fatalf("want %s from %v", outcome, result)
	}
	return j
}

// wantIdle runs a renew that must have no effect at all.
func wantIdle(t *testing.T, m *lab.Machine, outcome string, args ...string) tended {
	t.Helper()
	run := lab.Trace{}.Run(t, tending(m, "renew", args...))
	if slices.ContainsFunc(run.Steps, func(s lab.Step) bool { return s.Call != "send" }) { // the guest socket is sent requests
		t.Errorf("want no write and no connection, got %v", run.Steps)
	}
	return wantRenewal(t, run.Result, outcome)
}

// lxdMember is a machine that has joined LXD.
type lxdMember struct {
	*lab.Machine
	lxdTicket
	first string // the fingerprint that it joined with
}

func (l lxdTarget) newMember(t *testing.T, address string) lxdMember {
	t.Helper()
	m := lxdMember{Machine: lab.NewMachine(t), lxdTicket: lxdTicket{l, l.newToken(t).At(address)}}
	m.GiveToken(t, m.text())
	m.Join(t).Expect(t, 0)
	m.first = installedPair(t, m.Out).Fingerprint(t)
	return m
}

func (m lxdMember) trustsFolder(t *testing.T) bool {
	return slices.Contains(m.store.Certificates(t, m.token.Name), installedPair(t, m.Out).Fingerprint(t))
}

// wantOneIdentity reports whether the certificate is a new one.
func (m lxdMember) wantOneIdentity(t *testing.T, after lab.Result) (rotated bool) {
	t.Helper()
	after.Expect(t, 0)
	held := installedPair(t, m.Out).Fingerprint(t)
	if trusted := m.store.Certificates(t, m.token.Name); !slices.Equal(trusted, []string{held}) {
		t.Fatalf("the folder holds %s and the server trusts %v after %v", held, trusted, after)
	}
	wantOnlyFiles(t, m.Machine, "client.crt", "client.key", "config.yml", "default.json", "host.crt")
	return held != m.first
}

// onEachClient runs a test for every way in which a server takes a new certificate.
func onEachClient(t *testing.T, test func(*testing.T, lxdTarget)) {
	t.Parallel()
	run := func(name string, target func(*testing.T) lxdTarget) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target(t))
		})
	}
	for _, flavor := range flavors {
		for name, projects := range map[string][]string{"": nil, "-restricted": {"default"}} {
			run(flavor.Name+name, func(t *testing.T) lxdTarget {
				s := sharedServer(t, flavor)
				return lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t, projects...) }, flavor}
			})
		}
	}
	for name, kind := range map[string]string{"six certificate": "", "six identity": lab.IdentityToken} {
		run(name, func(t *testing.T) lxdTarget {
			s := lab.StartSix(t)
			return lxdTarget{s, s.Address, func(*testing.T) lab.Token { return s.Mint(kind, time.Hour) }, lab.LXD}
		})
	}
}

func TestRenewRotatesTheKey(t *testing.T) {
	onEachClient(t, func(t *testing.T, l lxdTarget) {
		m := l.newMember(t, l.address())
		old, settings := installedPair(t, m.Out), filepath.Join(m.Out, "config.yml")
		edited := strings.Replace(lab.ReadFile(t, settings), "default-remote: host", "default-remote:    host", 1)
		lab.WriteFile(t, settings, edited)
		wantIdle(t, m.Machine, "not-due")
		wantRenewal(t, lab.Trace{Skew: 6 * year}.Run(t, tending(m.Machine, "renew")).Result, "not-due")

		for range 2 {
			result := tend(t, m.Machine, "renew", "--force")
			wantRenewal(t, result, "renewed")
			if !m.wantOneIdentity(t, result) || installedPair(t, m.Out).Key == old.Key || lab.ReadFile(t, settings) != edited {
				t.Error("want a new key, and config.yml as the user left it")
			}
			m.use(t, m.Out)
			old = installedPair(t, m.Out)
		}
		m.Status(t, "--verify").Expect(t, 0)
		wantIdle(t, m.Machine, "not-due")
	})
}

func TestRenewKeepsTheRightsAndRendersAgain(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		for _, projects := range [][]string{nil, {s.NewProject(t), s.NewProject(t)}} {
			m := lab.NewMachine(t)
			rendered, hooks := m.Dir+"/key", m.Dir+"/hooks"
			m.GiveConfig(t, fmt.Sprintf(`joins: {default: {files: [{path: %s, template: "{{.client_key}}"}], run: [[sh, -c, "echo >>%s"]]}}`, rendered, hooks))
			m.GiveToken(t, s.Mint(t, projects...).Text())
			m.Join(t).Expect(t, 0)
			entry := func() (e map[string]any) {
				s.Call(t, http.MethodGet, "/1.0/certificates/"+installedPair(t, m.Out).Fingerprint(t), nil, &e)
				delete(e, "certificate")
				delete(e, "fingerprint")
				return e
			}
			before := entry()
			wantRenewal(t, tend(t, m, "renew", "--force"), "renewed")
			if after := entry(); !reflect.DeepEqual(before, after) {
				t.Errorf("the entry was %v and is %v", before, after)
			}
			if lab.ReadFile(t, rendered) != installedPair(t, m.Out).Key || lab.ReadFile(t, hooks) != "\n\n" {
				t.Error("want the new key rendered, and one more activation")
			}
		}
	})
}

func TestRenewKeepsTheOldCertificateWhileAHookFails(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		token, broken := s.Mint(t), m.Dir+"/broken"
		m.GiveConfig(t, "joins: {default: {run: [[test, '!', -e, "+broken+"]]}}")
		m.GiveToken(t, token.Text())
		m.Join(t).Expect(t, 0)
		lab.WriteFile(t, broken, "")
		wantFailure(t, tend(t, m, "renew", "--force"), exitPending, "activation")
		if trusted := s.Certificates(t, token.Name); len(trusted) != 2 {
			t.Errorf("want both certificates trusted, got %v", trusted)
		}
		lab.Must(t, os.Remove(broken))
		tend(t, m, "renew").Expect(t, 0)
		wantTrusted(t, s, token, m.Out)
	})
}

func TestRenewInACluster(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		first, second := lab.StartCluster(t, flavor)
		for _, projects := range [][]string{nil, {"default"}} {
			m := lxdTarget{first, first.Address, func(t *testing.T) lab.Token { return first.Mint(t, projects...) }, flavor}.newMember(t, first.Address)
			old := installedPair(t, m.Out)
			m.wantOneIdentity(t, tend(t, m.Machine, "renew", "--force"))
			for pair, want := range map[lab.KeyPair]int{old: http.StatusForbidden, installedPair(t, m.Out): http.StatusOK} {
				if got := second.CallAs(t, pair, http.MethodGet, "/1.0/instances", nil).HTTPStatus; got != want {
					t.Errorf("the other member answers %d, want %d, with the projects %v", got, want, projects)
				}
			}
		}
	})
}

func TestRenewKilledAtEachStep(t *testing.T) {
	onEachClient(t, func(t *testing.T, l lxdTarget) {
		m, rotations, lockedOut := l.newMember(t, l.address()), 0, 0
		for step := 1; ; step++ {
			m.first = installedPair(t, m.Out).Fingerprint(t)
			run := lab.Trace{KillAfter: step}.Run(t, tending(m.Machine, "renew", "--force"))
			if !run.Killed {
				break
			}
			last := run.Steps[step-1]
			if betweenRenames := last.From != "" && filepath.Base(last.Path) == "client.key"; !betweenRenames && !m.trustsFolder(t) {
				lockedOut++
			}
			if run.Count("rename") == 0 { // nothing has begun, and the journal's next write clears this away
				lab.Must(t, os.RemoveAll(m.State+"/.default.json.tokenjoin"))
			}
			next := tending(m.Machine, "renew")
			if step%2 == 0 {
				next = m.JoinCommand()
			}
			result := lab.Exec(t, next)
			result.Command += fmt.Sprintf(" (killed before, after %v)", last)
			if m.wantOneIdentity(t, result) {
				rotations++
			}
		}
		m.use(t, m.Out)
		if unrestricted := filepath.Base(t.Name()) == l.client.Name; rotations == 0 || unrestricted && lockedOut > 0 {
			t.Errorf("%d rotations were finished, and %d kills left a pair that the server did not trust", rotations, lockedOut)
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
	onEachClient(t, func(t *testing.T, l lxdTarget) {
		proxy := lab.NewProxy(t, lab.FreeAddress(), l.address())
		m := l.newMember(t, proxy.Address)
		cutEverywhere(t, proxy, func(arm func()) {
			m.first = installedPair(t, m.Out).Fingerprint(t)
			arm()
			if result := tend(t, m.Machine, "renew", "--force"); !m.wantOneIdentity(t, result) {
				t.Fatalf("the certificate is the same after %v", result)
			}
		})
		m.use(t, m.Out)
	})
}

func TestRenewFailsBeforeTheServerIsTold(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		proxy := lab.NewProxy(t, lab.FreeAddress(), s.Address)
		m := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t, "default") }, s.Flavor}.newMember(t, proxy.Address)
		undo := lab.MakeReadOnly(t, m.Out)
		wantFailure(t, tend(t, m.Machine, "renew", "--force"), exitLocal, "read-only")
		undo()
		proxy.DropWhen(func(lab.Moment) bool { return true })
		wantFailure(t, tend(t, m.Machine, "renew", "--force", "--timeout=0"), exitUnreached, proxy.Address)
		proxy.DropWhen(nil)
		if m.wantOneIdentity(t, m.Join(t)) {
			t.Error("the certificate was changed")
		}
		s.Revoke(t, m.token.Name)
		wantFailure(t, tend(t, m.Machine, "renew", "--force"), exitRefused, "does not trust")
	})
}

// twoJoins joins LXD as one and Incus as two, with one folder and so one pair.
func twoJoins(t *testing.T) (m *lab.Machine, one, two lab.Token) {
	m, one, two = lab.NewMachine(t), sharedServer(t, lab.LXD).Mint(t), sharedServer(t, lab.Incus).Mint(t)
	for name, token := range map[string]lab.Token{"one": one, "two": two} {
		m.Join(t, name, "--token-file", lab.WriteFile(t, filepath.Join(m.Dir, name), token.Text())).Expect(t, 0)
	}
	return m, one, two
}

// withOwnRemote joins LXD, and then adds another server to the folder with the stock client.
func withOwnRemote(t *testing.T) (*lab.Machine, lab.Token) {
	m, token := lab.NewMachine(t), sharedServer(t, lab.LXD).Mint(t)
	m.GiveToken(t, token.Text())
	m.Join(t).Expect(t, 0)
	lab.Exec(t, lab.Incus.Client(t, m.Out, "remote", "add", "mine", sharedServer(t, lab.Incus).Mint(t).Text())).Expect(t, 0)
	return m, token
}

func TestRenewLeavesAlonePairsThatAreNotOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := sharedServer(t, lab.LXD)
	refused := func(t *testing.T, m *lab.Machine, user string) {
		before := tree(t, m.Out, m.State)
		wantFailure(t, tend(t, m, "renew", "--force"), exitUsage, user)
		if !maps.Equal(before, tree(t, m.Out, m.State)) {
			t.Error("the disk was changed")
		}
		m.Status(t, "--verify").Expect(t, 0)
	}
	t.Run("another join", func(t *testing.T) {
		m, _, _ := twoJoins(t)
		refused(t, m, "the join two")
	})
	t.Run("the user's remote", func(t *testing.T) {
		m, _ := withOwnRemote(t)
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

		tend(t, m, "leave").Expect(t, 0)
		if installedPair(t, m.Out) != pair || len(s.Certificates(t, token.Name)) != 0 {
			t.Error("want the pair kept, and the trust that the token bought given up")
		}
	})
	t.Run("a copy of the machine", func(t *testing.T) {
		m, token := lab.NewMachine(t), s.Mint(t)
		inInstance(t, s, m).Set(t, tokenKey, token.Text())
		m.Join(t).Expect(t, 0)
		m.Flags = nil
		inInstance(t, s, m)
		wantIdle(t, m, "nothing-to-renew", "--force")

		left := onlyTended(t, tend(t, m, "leave").Expect(t, 0))
		if len(s.Certificates(t, token.Name)) != 1 || len(left.Chores) != 1 || !strings.Contains(left.Chores[0].What, "copy") {
			t.Errorf("want the original still trusted, and a word on it, from %+v", left)
		}
		wantOnlyFiles(t, m, "default.json")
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
		wantFailure(t, tend(t, m, verb, "typo"), exitUsage, `no join named "typo"`)
		wantFailure(t, tend(t, m, verb, "../etc"), exitUsage)
		wantFailure(t, tend(t, m, verb, "--timeout=-1s"), exitUsage, "negative")
	}
	lab.WriteFile(t, m.State+"/default.json", "{")
	for _, verb := range []string{"renew", "leave"} {
		wantFailure(t, tend(t, m, verb), exitLocal, "damaged")
	}
}
