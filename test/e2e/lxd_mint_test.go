package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// lxdHost is a server, and a machine from which its operator runs tokenjoin.
type lxdHost struct {
	*lab.Server
	desk *lab.Machine
}

func hostOf(t *testing.T, s *lab.Server) lxdHost { return lxdHost{s, s.NewOperator(t)} }

func onEachHost(t *testing.T, test func(*testing.T, lxdHost)) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) { test(t, hostOf(t, sharedServer(t, flavor))) })
}

// onOwnHost is for tests that sweep, or look at the whole server.
func onOwnHost(t *testing.T, test func(*testing.T, lxdHost)) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) { test(t, hostOf(t, lab.StartServer(t, flavor))) })
}

// remotely returns the server as the remote "far" of another machine, whose rights projects restrict.
func (h lxdHost) remotely(t *testing.T, projects ...string) (far lxdHost, client string) {
	t.Helper()
	far, token := lxdHost{h.Server, h.NewRemoteOperator(t)}, h.Mint(t, projects...)
	args := []string{"remote", "add", "far", token.Text()}
	if len(projects) > 0 {
		args = append(args, "--project", projects[0])
	}
	far.lxc(t, args...)
	return far, token.Name
}

// lxc runs the stock client on the operator's machine.
func (h lxdHost) lxc(t *testing.T, args ...string) string {
	t.Helper()
	cmd := h.Client(t, h.desk.Out, args...)
	cmd.Env = append(cmd.Env, h.desk.Env...)
	return lab.Exec(t, cmd).Expect(t, 0).Stdout
}

// paste runs a command that tokenjoin suggested, on the operator's machine.
func (h lxdHost) paste(t *testing.T, command string) {
	t.Helper()
	shell := exec.Command("sh", "-c", command)
	shell.Env = append(slices.Clone(h.desk.Env), "HOME="+h.desk.Home, "PATH="+filepath.Dir(h.Client(t, "").Path))
	lab.Exec(t, shell).Expect(t, 0)
}

// follow pastes the last command in a failure's hint.
func (h lxdHost) follow(t *testing.T, failure lab.Result) {
	t.Helper()
	parts := strings.Split(failure.Stderr, "`")
	if len(parts) < 3 {
		t.Fatalf("want a command from %v", failure)
	}
	h.paste(t, parts[len(parts)-2])
}

func (h lxdHost) mintCommand(args ...string) *exec.Cmd {
	return h.desk.Command(append([]string{"mint", "lxd"}, args...)...)
}

func (h lxdHost) mint(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, h.mintCommand(args...))
}

func (h lxdHost) printed(t *testing.T, args ...string) lab.Token {
	t.Helper()
	return lab.ParseToken(t, h.mint(t, args...).Expect(t, 0).Stdout)
}

func (h lxdHost) mintInto(t *testing.T, instance *lab.Instance, args ...string) lab.Token {
	t.Helper()
	h.mint(t, append([]string{"--instance", instance.Name, "--project", instance.Project}, args...)...).Expect(t, 0)
	return lab.ParseToken(t, instance.Get(t, tokenKey))
}

// bootInstance joins from inside an instance.
func bootInstance(t *testing.T, instance *lab.Instance) *lab.Machine {
	t.Helper()
	m := lab.NewMachine(t)
	m.Join(t, "--lxd-socket", instance.Socket).Expect(t, 0)
	return m
}

func (h lxdHost) wantOnlyToken(t *testing.T, token lab.Token) {
	t.Helper()
	if got := h.PendingSecrets(t, token.Name); !slices.Equal(got, []string{token.Secret}) {
		t.Fatalf("want %s alone pending for %s, got %v", token.Secret, token.Name, got)
	}
}

func (h lxdHost) wantNothingFor(t *testing.T, name string) {
	t.Helper()
	if tokens, clients := h.PendingSecrets(t, name), h.Certificates(t, name); len(tokens)+len(clients) > 0 {
		t.Fatalf("%s has the tokens %v and the certificates %v", name, tokens, clients)
	}
}

func (h lxdHost) wantContents(t *testing.T, want map[string]any) {
	t.Helper()
	got := h.Contents(t)
	for _, side := range []map[string]any{got, want} {
		for key := range side {
			if !reflect.DeepEqual(got[key], want[key]) {
				t.Fatalf("%s is %v, want %v", key, got[key], want[key])
			}
		}
	}
}

type lxdMintReport struct {
	Token, Kind, State, Delivered string
	CloudConfig                   string `json:"cloud_config"`
	Expires                       time.Time
	Error                         *struct{ Code int }
}

func parseLXDMint(t *testing.T, result lab.Result) (r lxdMintReport) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil {
		t.Fatalf("stdout is not one JSON value: %v\n%v", err, result)
	}
	return r
}

func wantUnseen(t *testing.T, token lab.Token, result lab.Result) {
	t.Helper()
	if all := result.Stdout + result.Stderr; strings.Contains(all, token.Secret) || strings.Contains(all, token.Text()[:40]) {
		t.Errorf("the token shows in %v", result)
	}
}

func TestLXDMintIntoAnInstance(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		first := h.mint(t, "--instance", instance.Name).Expect(t, 0)
		token := lab.ParseToken(t, instance.Get(t, tokenKey))
		again := h.mint(t, "--instance", instance.Name, "--json", "--ttl=5h").Expect(t, 0)
		wantUnseen(t, token, first)
		wantUnseen(t, token, again)
		h.wantOnlyToken(t, token)
		r := parseLXDMint(t, again)
		if left := time.Until(r.Expires); first.Stdout != "" || r.State != "pending" || !strings.Contains(r.Delivered, tokenKey) || left < 8*time.Minute || left > 10*time.Minute {
			t.Errorf("want the first deadline, and where the token is, from %v\nafter %v", again, first)
		}

		guest := bootInstance(t, instance)
		if done := h.mint(t, "--instance", instance.Name, "--json", "--wait").Expect(t, 0); parseLXDMint(t, done).State != "joined" {
			t.Errorf("want joined from %v", done)
		}
		if done := h.mint(t, "--name", instance.Name).Expect(t, 0); done.Stdout != "" || len(h.PendingSecrets(t, instance.Name)) > 0 {
			t.Errorf("minted for a name that has joined: %v", done)
		}
		wantTrusted(t, h.Server, token, guest.Out)
		wantKeyGone(t, instance, tokenKey)

		fresh := h.mintInto(t, instance, "--replace")
		wantLive(t, h, fresh)
		newer := h.mintInto(t, instance, "--replace")
		if h.wantOnlyToken(t, newer); newer.Secret == fresh.Secret {
			t.Error("--replace kept the pending token")
		}
	})
}

func TestLXDMintDoesNotPutBackWhatAQuickGuestErased(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		var boot sync.Once
		h.through(t, func(*http.Request) {
			if instance.Get(t, tokenKey) != "" {
				boot.Do(func() { bootInstance(t, instance) })
			}
		}).mint(t, "--instance", instance.Name).Expect(t, 0)
		if wantKeyGone(t, instance, tokenKey); len(h.Certificates(t, instance.Name)) != 1 {
			t.Error("the guest did not join during the mint")
		}
	})
}

func TestLXDMintRights(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		one, two := h.NewProject(t), h.NewProject(t)
		for _, c := range []struct{ flags, projects []string }{
			{[]string{"--projects", two + "," + one}, []string{one, two}},
			{[]string{"--restricted", "--projects", one}, []string{one}},
			{[]string{"--restricted"}, nil},
		} {
			instance, pair := h.NewInstanceIn(t, one, lab.UniqueName("guest")), newPair(t)
			token := h.mintInto(t, instance, c.flags...)
			wantFailure(t, h.mint(t, "--name", instance.Name), exitUsage, "other rights", "--replace")
			wantFailure(t, h.mint(t, "--name", instance.Name, "--projects", two), exitUsage, "other rights")
			h.wantOnlyToken(t, token)

			h.Redeem(t, pair, token)
			var got struct {
				Restricted bool
				Projects   []string
			}
			h.Call(t, http.MethodGet, "/1.0/certificates/"+pair.Fingerprint(t), nil, &got)
			if slices.Sort(c.projects); !got.Restricted || !slices.Equal(slices.Sorted(slices.Values(got.Projects)), c.projects) {
				t.Errorf("%v gave %+v", c.flags, got)
			}
			if kept := h.mint(t, "--name", instance.Name).Expect(t, 0); !strings.Contains(kept.Stderr, "other rights") {
				t.Errorf("want a warning from %v", kept)
			}
		}
	})
}

func TestLXDMintPrintsWhatTheStockClientWould(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		name := lab.UniqueName(`a "b" é: $(c)`)
		text := strings.TrimSuffix(h.mint(t, "--name", name).Expect(t, 0).Stdout, "\n")
		if listed := h.lxc(t, "config", "trust", "list-tokens", "--format=csv"); !strings.Contains(listed, ","+text+",") {
			t.Errorf("%s is not among\n%s", text, listed)
		}
		if r := parseLXDMint(t, h.mint(t, "--name", name, "--json").Expect(t, 0)); r.Token != text || r.Kind != "lxd" || r.State != "pending" || time.Until(r.Expires) < time.Minute {
			t.Errorf("got %+v", r)
		}
		stock := lxdHost{h.Server, h.NewRemoteOperator(t)}
		stock.lxc(t, "remote", "add", "far", text)
		wantClientWorks(t, h.Server, stock.desk.Out, "far:")
	})
}

func TestLXDMintToAFileWithAnAddress(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		m, nat := lab.NewMachine(t), lab.NewProxy(t, lab.FreeAddress(), h.Address)
		path := filepath.Join(h.desk.Dir, "new", "token")
		result := h.mint(t, "--name", lab.UniqueName("client"), "--file", "new/token", "--address", nat.Address, "--json").Expect(t, 0)
		token := lab.ParseToken(t, lab.ReadFile(t, path))
		wantUnseen(t, token, result)
		if mode := tree(t, path)[path].mode; mode != 0o600 || parseLXDMint(t, result).Delivered != path || !slices.Equal(token.Addresses, []string{nat.Address}) {
			t.Errorf("got mode %v and the addresses %v from %v", mode, token.Addresses, result)
		}
		m.Join(t, "--token-file", path).Expect(t, 0)
		wantTrusted(t, h.Server, token, m.Out)
	})
}

func TestLXDMintAsCloudConfig(t *testing.T) {
	t.Parallel()
	h := hostOf(t, sharedServer(t, lab.LXD))
	for i, join := range []string{"default", "no", "null", "007", "1e3", "2026-01-01"} {
		m, name := lab.NewMachine(t), lab.UniqueName("client")
		path, args := filepath.Join(m.Dir, "user-data"), []string{"--name", name, "--cloud-config", "--join-name", join}
		switch i % 3 {
		case 0:
			lab.WriteFile(t, path, h.mint(t, args...).Expect(t, 0).Stdout)
		case 1:
			lab.WriteFile(t, path, parseLXDMint(t, h.mint(t, append(args, "--json")...).Expect(t, 0)).CloudConfig)
		default:
			h.mint(t, append(args, "--file", path)...).Expect(t, 0)
		}
		if got := onlyJoin(t, m.Join(t, "--json", "--user-data", path).Expect(t, 0)); got.Name != join || len(h.Certificates(t, name)) != 1 {
			t.Errorf("want the join %s, got %+v", join, got)
		}
	}
}

func TestLXDMintOverARemote(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		far, _ := h.remotely(t)
		instance := h.NewInstance(t)
		wantFailure(t, far.mint(t, "--instance", instance.Name), exitUsage, "--remote")
		token := far.mintInto(t, instance, "--remote", "far")
		far.mint(t, "--instance", "far:"+instance.Name).Expect(t, 0)
		h.wantOnlyToken(t, token)
		far.follow(t, far.mint(t, "--instance", "far:nobody").Expect(t, exitUsage))

		inProject := h.NewInstanceIn(t, h.NewProject(t), lab.UniqueName("guest"))
		far.lxc(t, "remote", "switch", "far")
		far.lxc(t, "project", "switch", inProject.Project)
		far.mint(t, "--instance", inProject.Name).Expect(t, 0)
		token = lab.ParseToken(t, inProject.Get(t, tokenKey))
		wantTrusted(t, h.Server, token, bootInstance(t, inProject).Out)
	})
}

func TestLXDMintBorrowsAStockToken(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		far, _ := h.remotely(t)
		instance := h.NewInstance(t)
		theirs := lab.ParseToken(t, h.Admin(t, h.TrustAddArgs(instance.Name)...))
		if got := h.mintInto(t, instance, "--replace"); got.Secret != theirs.Secret {
			t.Error("got another token than the pending one")
		}
		wantFailure(t, h.mint(t, "--instance", instance.Name, "--wait", "--timeout=3s"), exitUnreached, "cannot be cancelled")
		h.wantOnlyToken(t, theirs)

		refused := far.mint(t, "--remote", "far", "--name", instance.Name, "--restricted")
		wantFailure(t, refused, exitUsage, "other rights")
		far.follow(t, refused)
		h.wantNothingFor(t, instance.Name)
	})
}

func TestLXDMintTellsNamesakesApart(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		recreate := func() {
			h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
			instance = h.NewInstanceIn(t, "default", instance.Name)
		}
		first := h.mintInto(t, instance)
		twin := h.NewInstanceIn(t, h.NewProject(t), instance.Name)
		wantFailure(t, h.mint(t, "--instance", twin.Name, "--project", twin.Project), exitUsage, "another instance", "--name")
		wantKeyGone(t, twin, tokenKey)
		h.wantOnlyToken(t, h.mintInto(t, twin, "--name", lab.UniqueName("twin")))
		h.wantOnlyToken(t, first)

		recreate()
		second := h.mintInto(t, instance)
		if h.wantOnlyToken(t, second); second.Secret == first.Secret {
			t.Error("a new instance got the token of a deleted one")
		}
		guest := bootInstance(t, instance)

		recreate()
		wantFailure(t, h.mint(t, "--instance", instance.Name), exitUsage, "deleted", "--replace")
		wantTrusted(t, h.Server, second, guest.Out)
		third := h.mintInto(t, instance, "--replace")
		wantTrusted(t, h.Server, third, bootInstance(t, instance).Out)
	})
}

func TestLXDTwentyMintsAtOnce(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		empty := h.Contents(t)
		for _, flag := range []string{"--name", "--instance"} {
			var runs []*lab.Process
			for range 20 {
				runs = append(runs, lab.Start(t, h.mintCommand(flag, instance.Name)))
			}
			var given []string
			for _, run := range runs {
				given = append(given, run.Wait(t).Expect(t, 0).Stdout+instance.Get(t, tokenKey))
			}
			if given = slices.Compact(given); len(given) != 1 {
				t.Fatalf("%s gave %q", flag, given)
			}
			h.wantOnlyToken(t, lab.ParseToken(t, given[0]))
			lab.Must(t, h.operator(t).Revoke(t.Context(), instance.Name))
			h.wantContents(t, empty)
		}
	})
}

// One mint reads another's record before that has its token, and is then held up for longer than a mint may take.
func TestLXDMintDoesNotTakeASlowOneForDead(t *testing.T) {
	t.Parallel()
	h, name := hostOf(t, sharedServer(t, lab.LXD)), lab.UniqueName("client")
	entered, read := make(chan struct{}), make(chan struct{})
	var enter, hold sync.Once
	first := h.through(t, func(r *http.Request) {
		if r.Method == http.MethodPut {
			enter.Do(func() { close(entered); <-read })
		}
	})
	second := h.through(t, func(r *http.Request) {
		if r.URL.Path == "/1.0/operations" {
			hold.Do(func() { close(read); time.Sleep(11 * time.Second) })
		}
	})
	run := lab.Start(t, first.mintCommand("--name", name))
	select {
	case <-entered:
	case <-time.After(lab.Patience):
		t.Fatalf("noted no token: %v", run.Wait(t))
	}
	late := second.printed(t, "--name", name)
	h.wantOnlyToken(t, late)
	h.wantOnlyToken(t, lab.ParseToken(t, run.Wait(t).Expect(t, 0).Stdout))
}

func TestLXDMintKilledAtEachStep(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		empty := h.Contents(t)
		args := func(name, ttl string) []string {
			return []string{"--instance", instance.Name, "--name", name, "--join-name", name, "--ttl", ttl}
		}
		h.emptyLedger(t) // so that each run has the same steps
		// Where a kill leaves a token, that name is left to the sweep, and another is minted for again.
		var again []string
		for step := 1; ; step++ {
			name := fmt.Sprint("left", step)
			if run := (lab.Trace{KillAfter: step}).Run(t, h.mintCommand(args(name, "1s")...)); !run.Killed {
				run.Expect(t, 0)
				break
			}
			if tokens := h.PendingSecrets(t, name); len(tokens) > 1 {
				t.Fatalf("a kill after step %d left %v", step, tokens)
			} else if len(tokens) == 1 {
				again = append(again, fmt.Sprint("again", step))
				lab.Trace{KillAfter: step}.Run(t, h.mintCommand(args(again[len(again)-1], "1h")...))
			}
		}
		if len(again) < 3 {
			t.Fatalf("kills left a token only for %v", again)
		}
		for _, name := range again {
			h.mint(t, args(name, "1h")...).Expect(t, 0)
			h.wantOnlyToken(t, lab.ParseToken(t, instance.Get(t, "user.tokenjoin."+name+".token")))
			lab.Must(t, h.operator(t).Revoke(t.Context(), name))
		}
		lab.Eventually(t, func() error {
			if rows := h.sweep(t); len(rows) > 0 {
				return fmt.Errorf("the sweep lists %v", rows)
			}
			return nil
		})
		h.wantContents(t, empty)
	})
}

func TestLXDMintBadInput(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance, project := h.NewInstance(t), h.NewProject(t)
		far, _ := h.remotely(t)
		restricted, _ := h.remotely(t, "default")
		untrusted, client := h.remotely(t)
		h.Revoke(t, client)
		instance.Set(t, "user.taken", "tj1.vault.e30")
		before := h.Contents(t)
		refuses := func(result lab.Result, exit int, words ...string) {
			t.Helper()
			wantFailure(t, result, exit, words...)
			if result.Stdout != "" {
				t.Errorf("want nothing on stdout from %v", result)
			}
			h.wantContents(t, before)
		}
		for _, c := range [][2]string{
			{"--instance nobody", "no such instance"},
			{"--instance " + instance.Name + " --project " + project, "no such instance"},
			{"--instance " + instance.Name + " --project nowhere", "no such project"},
			{"--instance " + instance.Name + "/snap0", "not the name of an instance"},
			{"--instance " + instance.Name + " --key limits.cpu", "user."},
			{"--instance " + instance.Name + " --file token", "--file"},
			{"--instance nowhere:" + instance.Name, "remote list"},
			{"--instance " + instance.Name + " --key user.taken", "another kind"},
			{"--instance=", "empty"},
			{"--name a --projects default,nowhere", "no such project"},
			{"--name a --projects tokenjoin", "records"},
			{"--name a --remote nowhere", "remote list"},
			{"--name a --ttl 0s", "--ttl"},
			{"--name a --address ://", "--address"},
			{"--name a/b", "name"},
			{"", "--instance"},
		} {
			refuses(h.mint(t, strings.Fields(c[0])...), exitUsage, c[1])
		}
		refuses(h.mint(t, "--name", "a", "--file", h.desk.Home), exitLocal, h.desk.Home)

		for _, args := range [][]string{{"mint", "lxd", "--instance", instance.Name}, {"mint", "lxd", "--name", "a"}, {"sweep"}} {
			remote := append(slices.Clone(args), "--remote", "far")
			refuses(lab.Exec(t, restricted.desk.Command(remote...)), exitRefused, "rights", "not restricted")
			refuses(lab.Exec(t, untrusted.desk.Command(remote...)), exitRefused, "does not trust")
			lab.Must(t, os.Chmod(filepath.Join(h.desk.Out, "config.yml"), 0o644))
			refuses(lab.Exec(t, lab.AsUser(h.desk.Command(args...))), exitLocal, "socket", "group")
		}

		h.Configure(t, "core.https_address", "")
		refuses(far.mint(t, "--name", "a", "--remote", "far", briefly), exitUnreached, h.Address)
		refuses(h.mint(t, "--instance", instance.Name), exitUsage, "does not listen", "config set core.https_address :8443")

		// A --replace that cannot give a new token keeps the old identity.
		h.Configure(t, "core.https_address", h.Address)
		h.Redeem(t, newPair(t), h.printed(t, "--name", "joined"))
		before = h.Contents(t)
		refuses(h.mint(t, "--name", "joined", "--replace", "--instance", instance.Name, "--key", "user.taken"), exitUsage, "another kind")
		h.Configure(t, "core.https_address", "")
		refuses(h.mint(t, "--name", "joined", "--replace"), exitUsage, "does not listen")
	})
}
