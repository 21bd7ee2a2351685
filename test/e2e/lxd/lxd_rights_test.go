//go:build lab

package lxd_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDReplacementKeepsItsSettings(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		const key, address = "user.tokenjoin.maas.token", "192.0.2.1:8443"
		instance, name, project := h.NewInstance(t), lab.UniqueName("client"), h.NewProject(t)
		mint := func(args ...string) lab.Token {
			t.Helper()
			h.RunMint(t, append([]string{"--instance", instance.Name}, args...)...).Expect(t, 0)
			token := lab.ParseToken(t, instance.Get(t, key))
			if token.Name != name || !slices.Equal(token.Addresses, []string{address}) {
				t.Fatalf("%v gave a token for %s at %v", args, token.Name, token.Addresses)
			}
			e2e.WantKeyGone(t, instance, e2e.TokenKey)
			return token
		}
		first := mint("--name", name, "--projects", project, "--join-name", "maas", "--address", address)
		h.WantRights(t, first, project)
		h.WantRights(t, mint("--replace"), project)
		h.WantRights(t, mint("--replace", "--projects", "default"), "default")
		h.WantRights(t, mint("--replace", "--restricted=false"))
		h.Restrict(t, name, project)
		h.Rename(t, instance)
		h.WantRights(t, mint("--replace"), project)

		if h.MintInto(t, instance, "--replace", "--join-name", "default").Name != name {
			t.Error("the client's name changed with its key")
		}
		e2e.WantKeyGone(t, instance, key)
		h.RunMint(t, "--instance", instance.Name, "--name", name+"-2", "--join-name", "second").Expect(t, 0)
		h.WantRights(t, lab.ParseToken(t, instance.Get(t, "user.tokenjoin.second.token")), project)
		h.RunMint(t, "--instance", instance.Name, "--replace").Expect(t, e2e.ExitUsage)
	})
}

func TestLXDReplacementKeepsTheJoinOfACloudConfig(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		m, args := lab.NewMachine(t), []string{"--name", lab.UniqueName("client"), "--cloud-config"}
		h.RunMint(t, append(args, "--join-name", "maas")...).Expect(t, 0)
		path := lab.WriteFile(t, m.Dir+"/user-data", h.RunMint(t, append(args, "--replace")...).Expect(t, 0).Stdout)
		if got := e2e.OnlyJoin(t, m.Join(t, "--json", "--user-data", path).Expect(t, 0)); got.Name != "maas" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestLXDRightsOutlastTheTokenAndTheClient(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		instance, project := h.NewInstance(t), h.NewProject(t)
		h.MintInto(t, instance, "--projects", project)
		h.RunMint(t, "--instance", instance.Name, "--replace", "--wait", "--ttl=1s").Expect(t, e2e.ExitRefused)
		h.WantSweep(t, map[string]string{instance.Name: "expired"})
		token := h.MintInto(t, instance)
		if h.MintInto(t, instance).Secret != token.Secret {
			t.Error("the same command gave another token")
		}
		h.WantRights(t, token, project)

		h.WantRights(t, h.MintInto(t, instance, "--replace", "--restricted=false"))
		h.Restrict(t, instance.Name, "default")
		h.Sweep(t)
		h.Revoke(t, instance.Name)
		h.Sweep(t)
		h.WantRights(t, h.MintInto(t, instance), "default")

		// This replacement is killed between revoking the client and asking for a token.
		runs := make(chan *lab.Process, 1)
		dying := h.Through(t, func(r *http.Request) {
			if r.Method == http.MethodDelete && strings.HasPrefix(r.URL.Path, "/1.0/certificates/") {
				h.Revoke(t, instance.Name)
				(<-runs).Kill()
			}
		})
		h.Restrict(t, instance.Name, project)
		run := lab.Start(t, dying.MintCommand("--instance", instance.Name, "--replace"))
		runs <- run
		run.Wait(t)
		h.WantNothingFor(t, instance.Name)
		h.WantRights(t, h.MintInto(t, instance, "--replace"), project)

		h.Revoke(t, instance.Name)
		h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
		h.Sweep(t)
		h.WantSweep(t, nil)
	})
}

func TestLXDMintRefusesFlagsThatWouldBeDropped(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		a, b := h.NewInstance(t), h.NewInstance(t)
		refused := [][]string{{"--projects", ""}, {"--instance", b.Name}, {"--restricted", "--restricted=false"}}
		for _, flags := range refused {
			h.RunMint(t, append([]string{"--instance", a.Name}, flags...)...).Expect(t, e2e.ExitUsage)
			h.WantNothingFor(t, a.Name)
			h.WantNothingFor(t, b.Name)
		}
		harmless := []string{"--instance", a.Name, "--timeout=1ns", "--timeout=1m", "--projects=", "--projects=default"}
		h.WantRights(t, h.MintInto(t, a, harmless...), "default")
	})
}

func TestLXDMintSaysWhatItGrants(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		instance := h.NewInstance(t)
		if got := e2e.ParseGrants(t, h.RunMint(t, "--name", instance.Name, "--json")); !got.Everything {
			t.Errorf("got %+v", got)
		}
		for _, flags := range [][]string{{"--projects", "default"}, nil} {
			got := e2e.ParseGrants(t,
				h.RunMint(t, append(flags, "--instance", instance.Name, "--replace", "--json")...))
			if got.Everything || !slices.Equal(got.Projects, []string{"default"}) {
				t.Errorf("got %+v", got)
			}
		}
	})
}

// The name stays with a renamed instance if the operator chose it, and did not leave it to be the instance's.
func TestLXDMintNamesARenamedInstance(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		old, name := h.NewInstance(t), lab.UniqueName("client")
		h.WantRights(t, h.MintInto(t, old, "--name", name))
		h.Rename(t, old)
		successor := h.NewInstanceIn(t, "default", name)
		e2e.WantFailure(t, h.RunMint(t, "--instance", name), e2e.ExitUsage, old.Name, "--name", "--replace")
		h.WantRights(t, h.MintInto(t, successor, "--name", lab.UniqueName("other")))

		// A replacement is for the instance's own client, unless --name asks for the other's.
		before := h.Certificates(t, name)
		if h.MintInto(t, successor, "--replace"); !slices.Equal(h.Certificates(t, name), before) {
			t.Error("the renamed instance lost its client")
		}
		h.WantRights(t, h.MintInto(t, successor, "--replace", "--name", name))
	})
}

func TestLXDSweepThatCannotReadTheRecords(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		h.Printed(t, "--name", lab.UniqueName("client"))
		for _, project := range []string{"default", "tokenjoin"} {
			far, client := h.Remotely(t, project)
			far.Lxc(t, "remote", "switch", "far")
			for _, args := range [][]string{{"sweep"}, {"sweep", "lxd", "--dry-run"}} {
				if result := lab.Exec(t, far.Desk.Command(args...)).Expect(t, e2e.ExitRefused); result.Stdout != "" {
					t.Errorf("want no table from %v", result)
				}
			}
			h.Revoke(t, client)
		}
	})
}
