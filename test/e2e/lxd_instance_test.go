package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantKeyGone(t *testing.T, instance *lab.Instance, key string) {
	t.Helper()
	if _, there := instance.Record(t).ExpandedConfig[key]; there {
		t.Errorf("%s is still set on %s", key, instance.Name)
	}
}

// runOnHost runs a command that tokenjoin suggested, as the operator would paste it.
func runOnHost(t *testing.T, s *lab.Server, command string) {
	t.Helper()
	client, bin := s.AdminCommand(t), lab.Dir(t)
	lab.Must(t, os.Symlink(client.Path, filepath.Join(bin, filepath.Base(client.Path))))
	shell := exec.Command("sh", "-c", command)
	shell.Env = append(shell.Env, client.Env...)
	shell.Env = append(shell.Env, "PATH="+bin)
	lab.Exec(t, shell).Expect(t, 0)
}

// furnish gives an instance one of each thing that an edit could lose. It returns a check that it is still so.
func furnish(t *testing.T, s *lab.Server, instance *lab.Instance) (wantUnchanged func()) {
	profile := lab.UniqueName("profile")
	s.Call(t, http.MethodPost, "/1.0/profiles", map[string]any{"name": profile, "config": map[string]string{"user.inherited": "1"}}, nil)
	s.Call(t, http.MethodPatch, instance.Path(), map[string]any{
		"description": "a <b> & \"c\"",
		"ephemeral":   true,
		"profiles":    []string{"default", profile},
		"devices":     map[string]any{"masked": map[string]string{"type": "none"}},
		"config":      map[string]string{"user.note": "é\n  two lines\n", "limits.memory": "1GiB"},
	}, nil)
	want := instance.Record(t)
	return func() {
		t.Helper()
		if got := instance.Record(t); !reflect.DeepEqual(got, want) {
			t.Errorf("the instance is now\n%+v\nwant\n%+v", got, want)
		}
	}
}

func TestEraseChangesNothingElse(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance := inInstance(t, s, m)
		defer furnish(t, s, instance)()
		s.Admin(t, "config", "set", instance.Name, tokenKey+"="+s.Mint(t).Text())
		wantCopy(t, m.Join(t, "--json").Expect(t, 0), "erased")
	})
}

func TestLXDMintAndCancelChangeNothingElse(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		defer furnish(t, h.Server, instance)()
		run := h.await(t, instance)
		run.signal(syscall.SIGINT)
		run.Wait(t).Expect(t, exitUnreached)
	})
}

func TestEraseLosesNoConcurrentEdit(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, pair := inInstance(t, s, m), newPair(t)
		installPair(t, m.Out, pair)

		// Holding both ends' keys lets the relay slip an edit in between the read and the write.
		relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: s.Address})
		relay.Transport = clientTrusting(t, s.Identity(t), pair)
		var once sync.Once
		address := lab.ServeTLS(t, s.Identity(t), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && strings.HasPrefix(r.URL.Path, "/1.0/instances/") {
				once.Do(func() { instance.Set(t, "user.edited", "meanwhile") })
			}
			relay.ServeHTTP(w, r)
		}))

		instance.Set(t, tokenKey, s.Mint(t).At(address).Text())
		m.Join(t).Expect(t, 0)
		wantKeyGone(t, instance, tokenKey)
		if instance.Get(t, "user.edited") != "meanwhile" {
			t.Error("the edit was lost")
		}
	})
}

func TestEraseFindsTheInstanceAmongNamesakes(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		namesake := s.NewInstance(t)
		namesake.Set(t, tokenKey, "another machine's token")
		instance := s.NewInstanceIn(t, s.NewProject(t), namesake.Name)
		instance.Set(t, tokenKey, s.Mint(t).Text())

		m.Join(t, "--lxd-socket", instance.Socket).Expect(t, 0)
		wantKeyGone(t, instance, tokenKey)
		if namesake.Get(t, tokenKey) == "" {
			t.Error("another instance's key was erased")
		}
	})
}

func TestEraseWhenMetaDataGivesAnotherHostname(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance := inInstance(t, s, m)
		instance.Set(t, "user.meta-data", "local-hostname: web.example\n")
		instance.Set(t, tokenKey, s.Mint(t).Text())
		m.Join(t).Expect(t, 0)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestRestrictedClientErasesInItsOwnProject(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		project := s.NewProject(t)
		instance := s.NewInstanceIn(t, project, lab.UniqueName("guest"))
		instance.Set(t, tokenKey, s.Mint(t, project).Text())
		wantCopy(t, m.Join(t, "--json", "--lxd-socket", instance.Socket).Expect(t, 0), "erased")
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestRestrictedClientCannotEraseOutsideItsProjects(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, token := inInstance(t, s, m), s.Mint(t, s.NewProject(t))
		instance.Set(t, tokenKey, token.Text())
		first := m.Join(t).Expect(t, 0)
		wantTrusted(t, s, token, m.Out)
		wantAnswer(t, s.CallAs(t, installedPair(t, m.Out), http.MethodPatch, instance.Path(), struct{}{}), http.StatusForbidden, "")

		left := wantCopy(t, m.Join(t, "--json").Expect(t, 0), "read-only")
		if left.Reason == "" || !strings.Contains(first.Stdout+first.Stderr, left.Command) {
			t.Errorf("want a reason in %+v, and its command in %v", left, first)
		}
		runOnHost(t, s, left.Command)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestKeyFromAProfileIsLeftToTheOperator(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, token, profile := inInstance(t, s, m), s.Mint(t), lab.UniqueName("profile")
		s.Call(t, http.MethodPost, "/1.0/profiles", map[string]any{"name": profile, "config": map[string]string{tokenKey: token.Text()}}, nil)
		s.Call(t, http.MethodPatch, instance.Path(), map[string]any{"profiles": []string{"default", profile}}, nil)

		left := wantCopy(t, m.Join(t, "--json").Expect(t, 0), "read-only")
		wantTrusted(t, s, token, m.Out)
		if instance.Get(t, tokenKey) == "" {
			t.Fatal("a profile, which other instances may share, was edited")
		}
		if again := (lab.Trace{}).Run(t, m.JoinCommand()); again.Exit != 0 || again.Count("connect") != 0 {
			t.Errorf("made %d connections in %v", again.Count("connect"), again.Result)
		}
		runOnHost(t, s, left.Command)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestInterruptedEraseIsPendingAndResumes(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, proxy := inInstance(t, s, m), lab.NewProxy(t, lab.FreeAddress(), s.Address)
		token := s.Mint(t).At(proxy.Address)
		instance.Set(t, tokenKey, token.Text())
		proxy.DropWhen(func(lab.Moment) bool { return exists(filepath.Join(m.Out, "config.yml")) })
		wantCopy(t, m.Join(t, "--json", "--timeout=4s").Expect(t, exitPending), "pending")
		wantCopy(t, m.Status(t, "--json"), "pending")

		proxy.DropWhen(nil)
		wantCopy(t, m.Join(t, "--json").Expect(t, 0), "erased")
		wantKeyGone(t, instance, tokenKey)
		wantTrusted(t, s, token, m.Out)
	})
}

func TestWaitsForAKeySetAfterBoot(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, token := inInstance(t, s, m), s.Mint(t)
		run := lab.Start(t, m.JoinCommand())
		awaitProgress(t, run)
		lab.Eventually(t, func() error {
			if instance.Listeners() == 0 {
				return errors.New("nothing follows the events")
			}
			return nil
		})
		instance.Set(t, "user.unrelated", "1")
		instance.Set(t, tokenKey, token.Text())
		run.Wait(t).Expect(t, 0)
		wantTrusted(t, s, token, m.Out)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestNoKey(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		inInstance(t, s, m)
		wantFailure(t, m.Join(t, briefly), exitNoToken, "user.tokenjoin.")
		m.Join(t, "--if-present", "--timeout=1h").Expect(t, 0)
		if exists(m.Out) {
			t.Error("wrote credentials with no token")
		}
	})
}

func TestNamedJoinsConfiguredByAnInstanceKey(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, maas, backup := inInstance(t, s, m), s.Mint(t), s.Mint(t)
		m.Out = ""
		maasOut, backupOut := filepath.Join(m.Dir, "maas"), filepath.Join(m.Dir, "backup")
		instance.Set(t, "user.maas_token", maas.Text())
		instance.Set(t, "user.tokenjoin.backup.token", backup.Text())
		instance.Set(t, "user.tokenjoin.config", fmt.Sprintf(
			"joins:\n  maas: {source: {lxd: user.maas_token}, out: %s}\n  backup: {out: %s}\n", maasOut, backupOut))

		m.Join(t, "maas").Expect(t, 0)
		wantTrusted(t, s, maas, maasOut)
		wantClientWorks(t, s, maasOut, "maas:")
		wantKeyGone(t, instance, "user.maas_token")
		wantLive(t, s, backup)

		m.Join(t).Expect(t, 0)
		wantTrusted(t, s, backup, backupOut)
		wantKeyGone(t, instance, "user.tokenjoin.backup.token")
		if instance.Get(t, "user.tokenjoin.config") == "" {
			t.Error("the config key was erased")
		}
	})
}

func TestTwoServersShareOneClientFolder(t *testing.T) {
	t.Parallel()
	lxd, incus, m := sharedServer(t, lab.LXD), sharedServer(t, lab.Incus), lab.NewMachine(t)
	instance := inInstance(t, lxd, m)
	instance.Set(t, tokenKey, lxd.Mint(t).Text())
	instance.Set(t, "user.tokenjoin.other.token", incus.Mint(t).Text())
	out := m.Out
	m.Out, m.Env = "", []string{"LXD_CONF=" + out}

	m.Join(t).Expect(t, 0)
	wantClientWorks(t, lxd, out, "host:")
	wantClientWorks(t, incus, out, "other:")
	wantKeyGone(t, instance, tokenKey)
}

func TestCopyOfAMachineGetsItsOwnKey(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		first, fresh := s.Mint(t), s.Mint(t)
		inInstance(t, s, m).Set(t, tokenKey, first.Text())
		m.Join(t).Expect(t, 0)
		original := installedPair(t, m.Out)

		m.Flags = nil
		copied := inInstance(t, s, m)
		m.Join(t, "--if-present").Expect(t, 0)
		if installedPair(t, m.Out) != original {
			t.Fatal("working credentials were replaced just because the instance changed")
		}

		copied.Set(t, tokenKey, fresh.Text())
		m.Join(t).Expect(t, 0)
		wantTrusted(t, s, fresh, m.Out)
		if installedPair(t, m.Out).Key == original.Key || len(s.Certificates(t, first.Name)) != 1 {
			t.Error("want a new key for the copy, and the original still trusted")
		}
	})
}

// Not parallel: the default paths are shared by the whole lab.
func TestNoArguments(t *testing.T) {
	for flavor, socket := range map[lab.Flavor]string{lab.LXD: "/dev/lxd/sock", lab.Incus: "/dev/incus/sock"} {
		t.Run(flavor.Name, func(t *testing.T) {
			s, m := sharedServer(t, flavor), lab.NewMachine(t)
			instance, token := s.NewInstance(t), s.Mint(t)
			instance.ServeAt(t, socket)
			instance.Set(t, tokenKey, token.Text())
			lab.WriteFile(t, "/etc/tokenjoin/config.yaml", "joins: {default: {out: "+m.Out+"}}")
			lab.WriteFile(t, "/etc/tokenjoin/config.d/remote.yaml", "joins: {default: {lxd: {remote: parent}, out: "+m.Out+"}}")
			t.Cleanup(func() { lab.Must(t, errors.Join(os.RemoveAll("/etc/tokenjoin"), os.RemoveAll("/var/lib/tokenjoin"))) })

			lab.Exec(t, m.Command()).Expect(t, 0)
			wantClientWorks(t, s, m.Out, "parent:")
			wantKeyGone(t, instance, tokenKey)
			if status := lab.Exec(t, m.Command("status", "--json")).Expect(t, 0); onlyJoin(t, status).State != "joined" || !exists("/var/lib/tokenjoin") {
				t.Errorf("want a join recorded in the default folder, got %v", status)
			}
		})
	}
}
