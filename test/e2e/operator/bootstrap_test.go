//go:build lab

package operator_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func forNomadAndConsul(t *testing.T, test func(t *testing.T, kind string)) {
	for _, kind := range []string{"consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func TestBootstrapOnThreeServersAtOnce(t *testing.T) {
	t.Parallel()
	vault := lab.StartVault(t, lab.VaultOptions{})
	forNomadAndConsul(t, func(t *testing.T, kind string) {
		c, index := startACLCluster(t, kind, 3, true), 0
		atOnce := func(t *testing.T, k *keeping, meanwhile func([]*lab.Process)) {
			var cmds []*exec.Cmd
			var runs []*lab.Process
			for server := range c.envs {
				cmds = append(cmds, k.command(t, c, server))
			}
			for _, cmd := range cmds {
				runs = append(runs, lab.Start(t, cmd))
			}
			meanwhile(runs)
			var reports []bootstrapReport
			for i, run := range runs {
				reports = append(reports, bootstrapped(t, run.Wait(t)))
				k.wantNoCopy(t, cmds[i])
			}
			before := e2e.Tree(t, k.dir)
			later := bootstrapped(t, k.verify(t, c))
			again := bootstrapped(t, lab.Exec(t, k.command(t, c, 2)))
			if later.Changed || !later.Verified || again.Changed || again.Verified != (k.kind != inSealedAge) {
				t.Errorf("later runs gave %+v and %+v", later, again)
			}
			if after := e2e.Tree(t, k.dir); fmt.Sprint(after) != fmt.Sprint(before) {
				t.Errorf("later runs changed the store from %v to %v", before, after)
			}
			winners := 0
			for _, r := range append(reports, again) {
				if r.Changed {
					winners++
				}
				if blind := k.kind == inSealedAge && k.supplied == "" && !r.Changed; !blind &&
					r.Accessor != later.Accessor {
					t.Errorf("got %+v, then %+v", r, later)
				}
			}
			if winners != 1 {
				t.Errorf("want one run to have bootstrapped: %+v", reports)
			}
			index = c.wantNewest(t, k.token(t), later.Accessor, index)
		}

		t.Run("before there is a leader", func(t *testing.T) {
			c.arm(t)
			for server := range c.envs {
				c.stop(server)
			}
			c.start(0)
			k := newKeeping(t, inVault, vault, false)
			e2e.WantFailure(t, lab.Exec(t, k.command(t, c, 0, e2e.Briefly)), e2e.ExitUnreached)
			settled := k.token(t)
			atOnce(t, k, func(runs []*lab.Process) {
				for _, run := range runs {
					e2e.AwaitProgress(t, run)
				}
				lab.Eventually(t, func() error {
					if progress := runs[0].Stderr(); !strings.Contains(progress, "no leader") {
						return fmt.Errorf("want no leader in %q", progress)
					}
					return nil
				})
				c.start(1)
				c.start(2)
			})
			if k.token(t) != settled {
				t.Error("the secret that was settled first was replaced")
			}
			lab.Exec(t, c.cli(t, settled)).Expect(t, 0)
		})
		for _, place := range everyKeeping {
			for _, supply := range []bool{true, false} {
				if supply || place != inStdin {
					t.Run(fmt.Sprintf("%s/supplied=%t", place, supply), func(t *testing.T) {
						c.arm(t)
						atOnce(t, newKeeping(t, place, vault, supply), func([]*lab.Process) {})
					})
				}
			}
		}
	})
}

func TestBootstrapKilledAtEachStep(t *testing.T) {
	t.Parallel()
	vault := lab.StartVault(t, lab.VaultOptions{})
	forNomadAndConsul(t, func(t *testing.T, kind string) {
		c := startACLCluster(t, kind, 1, true)
		c.arm(t)
		first := newKeeping(t, inFile, nil, false)
		accessor := bootstrapped(t, first.verify(t, c)).Accessor // which also waits until ACLs can be used
		index := c.wantNewest(t, first.token(t), accessor, 0)
		for _, place := range everyKeeping {
			t.Run(place, func(t *testing.T) {
				var lost []lab.Traced
				var killer lab.Killer
				for killed := true; killed; {
					c.arm(t)
					k := newKeeping(t, place, vault, false)
					cmd := k.command(t, c, 0)
					run := killer.Run(t, cmd)
					killed = run.Killed
					k.wantNoCopy(t, cmd)

					next := promptly(func(flags ...string) lab.Result {
						return lab.Exec(t, k.command(t, c, 0, flags...))
					})
					if place == inSealedAge && next.Exit == e2e.ExitPending {
						e2e.WantFailure(t, next, e2e.ExitPending, "interrupted", "--age-identity")
						next = promptly(func(flags ...string) lab.Result { return k.verify(t, c, flags...) })
					}
					if next.Exit == e2e.ExitRefused {
						lost = append(lost, run)
						c.followReset(t, next)
						next = k.verify(t, c)
						index = c.indexBefore(t, k.token(t))
					}
					bootstrapped(t, next)
					accessor := bootstrapped(t, k.verify(t, c)).Accessor
					index = c.wantNewest(t, k.token(t), accessor, index)
					if !killed {
						t.Logf("%d steps, of which %d lose the answer", len(run.Steps), len(lost))
					}
				}
				wantWindow(t, kind, place, lost)
			})
		}
	})
}

// promptly cuts short the wait for a rival that is not there, unless this machine is too busy for that.
func promptly(run func(flags ...string) lab.Result) lab.Result {
	if result := run(e2e.Briefly); result.Exit != e2e.ExitUnreached {
		return result
	}
	return run()
}

// wantWindow checks which kills lost the server's answer. Nomad takes the settled secret, and so has none to lose.
// With Consul 1.8 they start at the request, and end at the write or request that makes the answer safe.
func wantWindow(t *testing.T, kind, place string, lost []lab.Traced) {
	t.Helper()
	var last []string
	for i, run := range lost {
		if len(run.Steps) != len(lost[0].Steps)+i {
			t.Errorf("there is a second window at step %d", len(run.Steps))
		}
		step := run.Steps[len(run.Steps)-1]
		if last = append(last, step.Call); step.Call == "create" && !strings.Contains(step.Path, ".spare-") {
			t.Errorf("the answer was lost after %+v", step)
		}
	}
	want := map[string][]string{
		inFile: {"send", "create"}, inAge: {"send", "create"}, inSealedAge: {"send", "create"},
		inVault: {"send"},
		inStdin: {"send", "send", "send"}, // the settled secret and the answer are each looked up first
	}[place]
	if kind == "nomad" {
		want = nil
	} else if place == inVault && len(last) == 2 {
		want = append(want, "send") // Vault may drop a write whose sender has gone
	}
	if !slices.Equal(last, want) {
		t.Errorf("want the answer lost by a kill after %v, got %v", want, last)
	}
}

func TestBootstrapGuards(t *testing.T) {
	t.Parallel()
	forNomadAndConsul(t, func(t *testing.T, kind string) {
		c := startACLCluster(t, kind, 1, true)
		succeed := func(t *testing.T, k *keeping) string {
			t.Helper()
			accessor := bootstrapped(t, k.verify(t, c)).Accessor
			c.wantNewest(t, k.token(t), accessor, c.indexBefore(t, k.token(t)))
			return k.token(t)
		}

		t.Run("another secret", func(t *testing.T) {
			c.arm(t)
			old := succeed(t, newKeeping(t, inFile, nil, false))
			k := newKeeping(t, inFile, nil, true)
			result := k.verify(t, c)
			if uuidPattern.MatchString(result.Stdout + result.Stderr) {
				t.Errorf("a secret in %v", result)
			}
			// A reset file with the wrong number must lead to the right one.
			lab.WriteFile(t, filepath.Join(c.leaderDir(t), c.resetFile), "1")
			c.followReset(t, promptly(func(flags ...string) lab.Result { return k.verify(t, c, flags...) }))
			e2e.WantFailure(t, result, e2e.ExitRefused, "another secret", k.path, c.resetFile)
			succeed(t, k)
			lab.Exec(t, c.cli(t, old)).Expect(t, 0)
		})

		t.Run("a busy server", func(t *testing.T) {
			c.arm(t)
			var asked atomic.Int32
			k := newKeeping(t, inSealedAge, nil, false)
			cmd := k.command(t, c, 0)
			cmd.Env = append(cmd.Env, c.front(t, func(w http.ResponseWriter, r *http.Request) bool {
				busy := r.URL.Path == "/v1/acl/bootstrap" && asked.Add(1) == 1
				if busy {
					http.Error(w, "busy", http.StatusBadGateway)
				}
				return busy
			}))
			if r := bootstrapped(t, lab.Exec(t, cmd)); !r.Changed || !r.Verified || asked.Load() != 2 {
				t.Errorf("got %+v after %d requests", r, asked.Load())
			}
			succeed(t, k)
		})

		t.Run("a read-only folder", func(t *testing.T) {
			c.arm(t)
			k := newKeeping(t, inFile, nil, true)
			lab.MakeReadOnly(t, k.dir)
			succeed(t, k)
			empty := newKeeping(t, inFile, nil, false)
			lab.MakeReadOnly(t, empty.dir)
			e2e.WantFailure(t, empty.verify(t, c), e2e.ExitLocal, "read-only")
		})

		t.Run("an age file from an earlier cluster", func(t *testing.T) {
			c.arm(t)
			k := newKeeping(t, inSealedAge, nil, false)
			bootstrapped(t, lab.Exec(t, k.command(t, c, 0)))
			old := k.token(t)
			c.arm(t)
			result := lab.Exec(t, k.command(t, c, 0))
			bootstrapped(t, result)
			aside, _ := filepath.Glob(k.path + ".replaced-*")
			if succeed(t, k) == old || len(aside) != 1 || decryptFile(t, aside[0], k.colleague) != old ||
				!strings.Contains(result.Stderr, "takes the place") {
				t.Errorf("want the old secret set aside, with a warning; got %v from %v", aside, result)
			}
		})

		t.Run("the wrong CA", func(t *testing.T) {
			cmd, variable := newKeeping(t, inFile, nil, false).command(t, c, 0, "--timeout=2s"),
				strings.ToUpper(kind)+"_CACERT"
			cmd.Env = append(cmd.Env, variable+"="+lab.WriteFile(t, filepath.Join(cmd.Dir, "ca.pem"),
				lab.NewKeyPair(t, time.Now()).Certificate))
			e2e.WantFailure(t, lab.Exec(t, cmd), e2e.ExitUnproven, variable)
		})

		t.Run("ACLs off", func(t *testing.T) {
			off := startACLCluster(t, kind, 1, false)
			e2e.WantFailure(t, newKeeping(t, inFile, nil, false).verify(t, off), e2e.ExitRefused,
				"ACLs are not enabled", "acl.enabled")
		})
	})
}

func TestBootstrapStores(t *testing.T) {
	t.Parallel()
	vault := lab.StartVault(t, lab.VaultOptions{})
	c := startACLCluster(t, "nomad", 1, true)
	as := func(k *keeping, token string) lab.Result {
		cmd := k.command(t, c, 0)
		cmd.Env = append(cmd.Env, "VAULT_TOKEN="+token)
		return lab.Exec(t, cmd)
	}
	k := newKeeping(t, inVault, vault, false)
	vault.Put(t, k.path, map[string]any{"Token": "another field"})
	var reader struct {
		Auth struct {
			Token string `json:"client_token"`
		}
	}
	vault.Call(t, http.MethodPost, "auth/token/create",
		map[string]any{"policies": []string{vault.NewPolicy(t, "secret/data/"+k.path)}}, &reader)

	// None of these may use up the one bootstrap.
	e2e.WantFailure(t, as(k, reader.Auth.Token), e2e.ExitRefused, "permission denied", "VAULT_TOKEN")
	e2e.WantFailure(t, as(k, "unknown"), e2e.ExitRefused, "VAULT_TOKEN")
	expiring := newKeeping(t, inVault, vault, false)
	vault.Call(t, http.MethodPost, "secret/metadata/"+expiring.path, map[string]string{"delete_version_after": "1h"},
		nil)
	e2e.WantFailure(t, expiring.verify(t, c), e2e.ExitRefused, "will delete", "delete_version_after")
	vault.Seal(t)
	e2e.WantFailure(t, lab.Exec(t, k.command(t, c, 0, e2e.Briefly)), e2e.ExitUnreached, "sealed", "unseal")
	waiting := lab.Start(t, k.command(t, c, 0))
	e2e.AwaitProgress(t, waiting)
	vault.Unseal(t)

	first := bootstrapped(t, waiting.Wait(t))
	if later := bootstrapped(t, as(k, reader.Auth.Token)); !first.Changed || later.Accessor != first.Accessor {
		t.Errorf("got %+v, then %+v", first, later)
	}
	c.wantNewest(t, k.token(t), first.Accessor, 0)
	if body := vault.CallAs(t, vault.Root, http.MethodGet, "secret/data/"+k.path, nil).Body; !strings.Contains(body,
		"another field") {
		t.Errorf("a field was dropped from %s", body)
	}
	other := *k
	other.supplied = secret.NewUUID().Reveal()
	e2e.WantFailure(t, other.verify(t, c), e2e.ExitUsage, "another secret than the one supplied")
	vault.Call(t, http.MethodDelete, "secret/data/"+k.path, nil, nil)
	e2e.WantFailure(t, k.verify(t, c), e2e.ExitRefused, "was deleted", "undelete")
	vault.Call(t, http.MethodPost, "secret/undelete/"+k.path, map[string]any{"versions": []int{2}}, nil)

	m := lab.NewMachine(t)
	m.Env = append(vault.Env(), c.envs[0]...)
	text := lab.Exec(t, m.Command("bootstrap", "nomad", "--vault-path", "secret/"+k.path)).Expect(t, 0).Stdout
	if !strings.HasPrefix(text, "nomad: already bootstrapped\n") ||
		!slices.Equal(uuidPattern.FindAllString(text, -1), []string{first.Accessor}) {
		t.Errorf("want the accessor alone in\n%s", text)
	}

	token, keys, stranger := k.token(t), newKeeping(t, inAge, nil, false), newKeeping(t, inAge, nil, false)
	recipient := keys.identity.Recipient().String()
	plain := lab.WriteFile(t, filepath.Join(keys.dir, "plain"), token)
	notes := lab.WriteFile(t, filepath.Join(keys.dir, "notes"), "some notes")
	comments := lab.WriteFile(t, filepath.Join(keys.dir, "comments"), "# some notes\n")
	lab.Exec(t, m.Command("bootstrap", "nomad", "--secret-file", plain, "--age-file", keys.path, "--age-recipient",
		recipient)).Expect(t, 0)
	if decryptFile(t, keys.path, keys.identity) != token {
		t.Error("a working secret was not copied to a new store")
	}
	for _, bad := range []struct {
		word string
		args []string
	}{
		{"needs one place", nil},
		{"needs one place", []string{"--age-file", keys.path}},
		{"that is a secret", []string{"--secret-file", token}},
		{"that is a secret", []string{"--age-file", token, "--age-recipient", recipient}},
		{"no secret", []string{"--secret-file", comments}},
		{"not a UUID", []string{"--secret-file", "-"}},
		{"not a UUID", []string{"--secret-file", notes}},
		{"not a UUID", []string{"--secret-file", keys.path}},
		{"not an age file", []string{"--age-file", plain, "--age-recipient", recipient}},
		{"not an age public key", []string{"--age-file", keys.path, "--age-recipient", keys.identity.String()}},
		{"age keys", []string{"--age-file", keys.path, "--age-identity", plain}},
		{"cannot decrypt", []string{"--age-file", keys.path, "--age-identity", stranger.identityFile}},
	} {
		before := e2e.Tree(t, plain, notes, comments, keys.path)
		result := lab.Exec(t, m.Command(append([]string{"bootstrap", "nomad"}, bad.args...)...))
		e2e.WantFailure(t, result, e2e.ExitUsage, bad.word)
		if output := result.Stdout + result.Stderr; strings.Contains(output, token) ||
			strings.Contains(output, keys.identity.String()) {
			t.Errorf("a secret in %v", result)
		}
		if fmt.Sprint(e2e.Tree(t, plain, notes, comments, keys.path)) != fmt.Sprint(before) {
			t.Errorf("a file was changed by %v", result)
		}
	}
}
