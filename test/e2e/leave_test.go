package e2e_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// wantLeft checks that no credential is on the machine, and how many chores there are.
func wantLeft(t *testing.T, m *lab.Machine, result lab.Result, chores int, secrets ...string) tended {
	t.Helper()
	left := onlyTended(t, result.Expect(t, 0))
	if left.State != "left" || len(left.Chores) != chores {
		t.Fatalf("want the join left with %d chores from %v", chores, result)
	}
	for path, state := range tree(t, m.State, m.Out) {
		for _, secret := range append(secrets, "PRIVATE KEY") {
			if strings.Contains(state.content+result.Stdout, secret) {
				t.Errorf("%s holds a credential after %v", path, result)
			}
		}
	}
	return left
}

// doChore runs a printed command in a shell, as the operator who would run admin.
func doChore(t *testing.T, admin *exec.Cmd, command string) {
	t.Helper()
	cmd := exec.Command("sh", "-c", `PATH=$0:$PATH; eval "$1"`, filepath.Dir(admin.Path), command)
	cmd.Env = admin.Env
	lab.Exec(t, cmd).Expect(t, 0)
}

// wantGone lets the operator finish for a client that may not remove itself.
func (m lxdMember) wantGone(t *testing.T, result lab.Result) {
	t.Helper()
	chores := 0
	if strings.HasSuffix(t.Name(), "restricted") {
		chores = 1
	}
	for _, chore := range wantLeft(t, m.Machine, result, chores).Chores {
		doChore(t, m.store.(*lab.Server).AdminCommand(t), chore.Command)
	}
	if m.grants(t) != 0 {
		t.Fatalf("still trusted after %v", result)
	}
	wantOnlyFiles(t, m.Machine, "default.json")
}

func TestLeaveGivesUpTheCertificate(t *testing.T) {
	onEachClient(t, func(t *testing.T, l lxdTarget) {
		m := l.newMember(t, l.address())
		m.wantGone(t, tend(t, m.Machine, "leave"))
		again := lab.Trace{}.Run(t, tending(m.Machine, "leave", "default"))
		if again.Expect(t, 0); len(again.Steps) > 0 {
			t.Errorf("a second run took steps: %v", again.Steps)
		}
		wantFailure(t, m.Join(t), exitNoToken)

		m.token = l.newToken(t)
		m.GiveToken(t, m.text())
		m.wantOneIdentity(t, m.Join(t))
	})
}

func TestLeaveKilledAtEachStep(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		l := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t) }, s.Flavor}
		for step := 1; ; step++ {
			m := l.newMember(t, s.Address)
			run := lab.Trace{KillAfter: step}.Run(t, tending(m.Machine, "leave"))
			if m.grants(t) == 1 && !exists(m.Out+"/config.yml") {
				t.Fatalf("files went before the identity: %v", run.Steps)
			}
			if step%2 == 0 { // a boot in between
				m.Join(t, "--if-present").Expect(t, 0)
			}
			if m.wantGone(t, tend(t, m.Machine, "leave")); !run.Killed {
				return
			}
		}
	})
}

// A server deletes a certificate first, and reloads the list of whom it trusts after. The rerun of a leave that
// was killed can come in between.
func TestLeaveWhileTheServerStillTrustsADeletedCertificate(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		s := lab.StartServer(t, flavor)
		m := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t) }, flavor}.newMember(t, s.Address)
		s.Call(t, http.MethodPost, "/internal/sql", map[string]string{"database": "global", "query": "DELETE FROM certificates"}, nil)
		const moreThanAPlainLeaveSends = 10
		reload := sync.OnceFunc(func() { s.Trust(t, lab.NewKeyPair(t, time.Now())) })
		run := lab.Trace{After: func(steps []lab.Step) {
			if (lab.Traced{Steps: steps}).Count("send") >= moreThanAPlainLeaveSends {
				reload()
			}
		}}.Run(t, tending(m.Machine, "leave"))
		m.wantGone(t, run.Result)
	})
}

func TestLeaveAfterAnInterruptedRenewal(t *testing.T) {
	t.Parallel()
	s := sharedServer(t, lab.LXD)
	for name, projects := range map[string][]string{"with all rights": nil, "restricted": {"default"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t, projects...) }, s.Flavor}
			for step, killed := 1, true; killed; step += 2 {
				m := l.newMember(t, s.Address)
				killed = lab.Trace{KillAfter: step}.Run(t, tending(m.Machine, "renew", "--force")).Killed
				m.wantGone(t, tend(t, m.Machine, "leave"))
			}
		})
	}
}

func TestLeaveWithNoServer(t *testing.T) {
	onEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		l, proxy := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t) }, s.Flavor}, lab.NewProxy(t, lab.FreeAddress(), s.Address)
		cutEverywhere(t, proxy, func(arm func()) {
			m := l.newMember(t, proxy.Address)
			arm()
			m.wantGone(t, tend(t, m.Machine, "leave"))
		})

		m := l.newMember(t, proxy.Address)
		before := tree(t, m.Out, m.State)
		proxy.DropWhen(func(lab.Moment) bool { return true })
		wantFailure(t, tend(t, m.Machine, "leave", briefly), exitUnreached, "nothing was removed", "--local")
		if !maps.Equal(before, tree(t, m.Out, m.State)) {
			t.Error("the disk was changed")
		}
		wantLeft(t, m.Machine, tend(t, m.Machine, "leave", "--local"), 1)
		command := wantLeft(t, m.Machine, tend(t, m.Machine, "leave"), 1).Chores[0].Command
		if plain := lab.Exec(t, m.Command("leave", "--state-dir", m.State)); !strings.Contains(plain.Stdout, command) {
			t.Errorf("want the command from %v", plain)
		}
		if doChore(t, s.AdminCommand(t), command); m.grants(t) != 0 {
			t.Errorf("still trusted after %s", command)
		}
	})
}

func TestLeaveKeepsWhatOthersUse(t *testing.T) {
	t.Parallel()
	lxd, incus := sharedServer(t, lab.LXD), sharedServer(t, lab.Incus)
	t.Run("another join", func(t *testing.T) {
		m, one, two := twoJoins(t)
		wantFailure(t, tend(t, m, "leave"), exitUsage, "one, two", "--all")
		wantFailure(t, tend(t, m, "leave", "one", "typo"), exitUsage, "typo")
		wantFailure(t, tend(t, m, "leave", "one", "--all"), exitUsage, "--all")
		m.Status(t, "--verify").Expect(t, 0)

		tend(t, m, "leave", "one").Expect(t, 0)
		lab.Exec(t, lab.Incus.Client(t, m.Out, "list", "two:")).Expect(t, 0)
		m.Join(t).Expect(t, 0)
		wantRenewal(t, tend(t, m, "renew", "--force"), "renewed")
		tend(t, m, "leave", "--all").Expect(t, 0)
		if len(lxd.Certificates(t, one.Name))+len(incus.Certificates(t, two.Name)) != 0 {
			t.Error("an identity is left")
		}
		wantOnlyFiles(t, m, "one.json", "two.json")
	})
	t.Run("another join with the same identity", func(t *testing.T) {
		m, token := lab.NewMachine(t), lxd.Mint(t)
		m.Join(t, "one", "--token-file", lab.WriteFile(t, m.Dir+"/token", token.Text())).Expect(t, 0)
		m.Join(t, "two", "--token-file", lab.WriteFile(t, m.Dir+"/token", lxd.Mint(t).Text())).Expect(t, 0)
		tend(t, m, "leave", "one").Expect(t, 0)
		lab.Exec(t, lab.LXD.Client(t, m.Out, "list", "two:")).Expect(t, 0)
		wantLeft(t, m, tend(t, m, "leave"), 0)
		if len(lxd.Certificates(t, token.Name)) != 0 {
			t.Error("the last join did not give up the identity")
		}
	})
	t.Run("the user's remote", func(t *testing.T) {
		m, token := withOwnRemote(t)
		lab.WriteFile(t, m.Out+"/notes", "mine")
		tend(t, m, "leave").Expect(t, 0)
		lab.Exec(t, lab.Incus.Client(t, m.Out, "list", "mine:")).Expect(t, 0)
		wantOnlyFiles(t, m, "client.crt", "client.key", "config.yml", "default.json", "mine.crt", "notes")
		if len(lxd.Certificates(t, token.Name)) != 0 || strings.Contains(lab.ReadFile(t, m.Out+"/config.yml"), lxd.Address) {
			t.Error("the identity or its remote is left")
		}
	})
}

// A JWT is good for a second login, so taking it for a fresh token would undo the leaving.
func TestLeaveRemembersATokenThatCannotBeErased(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	m := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.signer))
	lab.MakeReadOnly(t, filepath.Dir(m.GiveToken(t, m.jwt)))
	m.Join(t).Expect(t, 0)
	token := heldToken(t, m.Machine)
	if left := wantLeft(t, m.Machine, tend(t, m.Machine, "leave"), 1, token); len(left.Copies) != 1 || left.Copies[0].State != "read-only" {
		t.Errorf("want the copy reported in %+v", left)
	}
	m.Join(t, "--if-present").Expect(t, 0)
	if tokens := c.AgentTokens(t, m.node); len(tokens) != 0 {
		t.Errorf("the node has %d tokens", len(tokens))
	}
}

func TestLeaveVault(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	leave := func(t *testing.T, m *lab.Machine, chores int, args ...string) {
		t.Helper()
		token := heldToken(t, m)
		for _, chore := range wantLeft(t, m, tend(t, m, "leave", args...), chores, token).Chores {
			doChore(t, lab.VaultCommand(t, v.Env()), chore.Command)
		}
		if v.CallAs(t, v.Root, http.MethodPost, "auth/token/lookup", map[string]string{"token": token}).Status == http.StatusOK {
			t.Error("the token is still valid")
		}
	}
	t.Run("a login stays away until it is named", func(t *testing.T) {
		rendered := filepath.Join(lab.Dir(t), "key")
		m, jwt := v.withJWT(t, policy, "read: {app: "+path+"}", "{path: "+rendered+", template: '{{.secrets.app.key}}'}")
		m.Join(t).Expect(t, 0)
		lab.WriteFile(t, m.Out+"/notes", "mine")
		leave(t, m, 0)
		m.Join(t, "--if-present").Expect(t, 0)
		tend(t, m, "renew", "--force").Expect(t, 0)
		wantOnlyFiles(t, m, "default.json", "notes")
		if exists(rendered) || !exists(jwt) || onlyJoin(t, m.Status(t, "--json")).State != "left" {
			t.Error("want the rendered file gone, the platform's kept, and the join shown as left")
		}
		m.Join(t, "default").Expect(t, 0)
		wantCLIReads(t, m, path, "key", "value")
		leave(t, m, 1, "--local")
		lab.Exec(t, resetCommand(m)).Expect(t, 0)
		wantOnlyFiles(t, m, "notes")
	})
	for _, c := range []struct {
		name              string
		uses, chores      int
		destroys, revokes bool
	}{
		{"a secret id that worked once", 1, 0, false, true},
		{"a reusable secret id", 0, 1, false, true},
		{"one that the token may destroy", 0, 0, true, true},
		{"a token that may not revoke itself", 1, 1, false, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			own := lab.UniqueName("policy")
			m, mount := v.joinedByAppRole(t, map[string]any{"token_policies": own, "secret_id_num_uses": c.uses, "token_no_default_policy": !c.revokes}, "")
			if c.destroys {
				rule := fmt.Sprintf(`path "auth/%s/role/web/secret-id-accessor/destroy" { capabilities = ["update"] }`, mount)
				v.Call(t, http.MethodPut, "sys/policies/acl/"+own, map[string]string{"policy": rule}, nil)
			}
			leave(t, m, c.chores)
			if v.CallAs(t, v.Root, "LIST", "auth/"+mount+"/role/web/secret-id", nil).Status != http.StatusNotFound {
				t.Error("the secret id is left")
			}
		})
	}
	t.Run("killed at each step", func(t *testing.T) {
		for step, killed := 1, true; killed; step++ {
			m := v.newTicket(t, "--policy", policy).given(t, "").Machine
			m.Join(t).Expect(t, 0)
			token := heldToken(t, m)
			killed = lab.Trace{KillAfter: step}.Run(t, tending(m, "leave")).Killed
			wantLeft(t, m, tend(t, m, "leave"), 0, token)
			if wantOnlyFiles(t, m, "default.json"); v.accepts(t, token) {
				t.Fatalf("the token is still valid after a kill at step %d", step)
			}
		}
	})
}

func TestLeaveConsulTicket(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k := c.newTicket(t)
	m := k.given(t).Machine
	m.Join(t).Expect(t, 0)
	agent := c.NewAgent(t, m.Out)
	agent.Start(t)
	lab.Eventually(t, agent.Reaches)
	token := heldToken(t, m)
	wantIdle(t, m, "nothing-to-renew", "--force")
	if reply := c.CallAs(t, token, http.MethodPost, "/v1/acl/logout", nil); reply.Status == http.StatusOK {
		t.Fatal("Consul lets such a token log out after all")
	}
	agent.Stop()
	for _, chore := range wantLeft(t, m, tend(t, m, "leave"), 2, token).Chores {
		doChore(t, c.AdminCommand(t), chore.Command)
	}
	if wantOnlyFiles(t, m, "default.json"); len(c.AgentTokens(t, k.node)) != 0 {
		t.Error("the agent's token is left")
	}
}

func TestLeaveNomad(t *testing.T) {
	t.Parallel()
	n := sharedNomadCluster(t)
	t.Run("token", func(t *testing.T) {
		m, _ := machineHolding(t, n.Mint(t, "--policy", n.policy))
		accessor := onlyJoin(t, m.Join(t, "--json").Expect(t, 0)).Details["accessor"]
		token := heldToken(t, m)
		wantIdle(t, m, "nothing-to-renew", "--force")
		if reply := n.CallAs(t, token, http.MethodDelete, fmt.Sprint("/v1/acl/token/", accessor), nil); reply.Status == http.StatusOK {
			t.Fatal("Nomad lets a token delete itself after all")
		}
		doChore(t, n.AdminCommand(t), wantLeft(t, m, tend(t, m, "leave"), 1, token).Chores[0].Command)
		if wantOnlyFiles(t, m, "default.json"); n.CallAs(t, token, http.MethodGet, "/v1/jobs", nil).Status == http.StatusOK {
			t.Error("the token still works")
		}
	})
	t.Run("client", func(t *testing.T) {
		w := n.newWorker(t, "")
		id := w.joinWith(t, n.Mint(t, "--node", w.node))
		w.agent.Stop()
		doChore(t, n.AdminCommand(t), wantLeft(t, w.Machine, tend(t, w.Machine, "leave"), 1).Chores[0].Command)
		if _, err := os.Stat(w.own("secret-id")); err == nil || n.CallAs(t, n.Management, http.MethodGet, "/v1/node/"+id, nil).Status != http.StatusNotFound {
			t.Error("the node's secret or its registration is left")
		}
	})
}
