//go:build lab

package consul_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulLoginMakesAMember(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	m := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.Signer))
	path := m.GiveToken(t, m.Jwt)
	m.Check(t).Expect(t, 0)
	c.WantLoggedIn(t, m, m.Join(t))
	m.Join(t).Expect(t, 0)
	if tokens := c.AgentTokens(t, m.Node); e2e.Exists(path) || len(tokens) != 1 {
		t.Errorf("JWT present: %v, tokens: %d", e2e.Exists(path), len(tokens))
	}
	e2e.WantConsulAccepts(t, m.Out)
	c.WantLastingMember(t, m.Machine, m.Node)
	c.WantConfined(t, e2e.ConsulTokenIn(t, m.Out), m.Node)
}

func TestConsulLoginLeavesThePlatformsFile(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	path := filepath.Join(lab.Dir(t), "jwt")
	m := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.Signer)+", jwt_file: "+path)
	e2e.WantFailure(t, m.Join(t, e2e.Briefly), e2e.ExitNoToken, path)
	lab.WriteFile(t, path, m.Jwt+"\n")
	for range 2 {
		c.WantLoggedIn(t, m, m.Join(t))
	}
	if tokens := c.AgentTokens(t, m.Node); !e2e.Exists(path) || len(tokens) != 1 {
		t.Errorf("JWT present: %v, tokens: %d", e2e.Exists(path), len(tokens))
	}
}

func TestConsulLoginRefusals(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	method := c.NewAuthMethod(t, c.Signer)
	for _, bad := range []struct {
		name, method string
		signer       *lab.Signer
		lifetime     time.Duration
		word         string
	}{
		{"expired", method, c.Signer, -time.Hour, "expired"},
		{"forged", method, lab.NewSigner(t), time.Hour, "signature"},
		{"unknown method", "absent", c.Signer, time.Hour, "absent"},
	} {
		t.Run(bad.name, func(t *testing.T) {
			m := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+bad.method)
			path := m.GiveToken(t, bad.signer.JWT(t, m.Node, bad.lifetime))
			e2e.WantFailure(t, m.Join(t, "--timeout=20s"), e2e.ExitRefused, bad.word)
			if !e2e.Exists(path) || e2e.Exists(filepath.Join(m.Out, "tokenjoin.token")) {
				t.Error("want the JWT left in place, and no credentials")
			}
		})
	}

	t.Run("JWT of another node", func(t *testing.T) {
		m, other := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+method), lab.UniqueName("node")
		m.GiveToken(t, c.Signer.JWT(t, other, time.Hour))
		e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, m.Node, other)
		if tokens := c.AgentTokens(t, other); len(tokens) != 0 {
			t.Errorf("%d tokens were left", len(tokens))
		}
	})

	t.Run("wrong server", func(t *testing.T) {
		m := c.NewLogin(t, lab.ServeTLS(t, e2e.NewPair(t), nil), "method: "+method)
		m.GiveToken(t, m.Jwt)
		e2e.WantFailure(t, m.Join(t, e2e.Briefly), e2e.ExitUnproven)
	})
}

func TestConsulInterruptedLoginEndsWithOneToken(t *testing.T) {
	t.Parallel()
	c := e2e.StartConsul(t, 1)
	login := "method: " + c.NewAuthMethod(t, c.Signer)
	var machines []e2e.ConsulLogin

	platformFile := filepath.Join(lab.Dir(t), "jwt")
	for _, more := range []string{"", ", jwt_file: " + platformFile} {
		proxy := lab.NewProxy(t, lab.FreeAddress(), c.Servers[0].HTTPS())
		lost := c.NewLogin(t, proxy.Address, login+more)
		var dropped atomic.Bool
		proxy.DropWhen(func(now lab.Moment) bool {
			return now == lab.BeforeReply && len(c.AgentTokens(t, lost.Node)) > 0 && !dropped.Swap(true)
		})
		if more == "" {
			lost.GiveToken(t, lost.Jwt)
		} else {
			lab.WriteFile(t, platformFile, lost.Jwt)
		}
		c.WantLoggedIn(t, lost, lost.Join(t))
		if n := len(c.AgentTokens(t, lost.Node)); n != 2 {
			t.Fatalf("want the lost token and the one in use, got %d", n)
		}
		machines = append(machines, lost)
	}

	var killer lab.Killer
	for killed := true; killed; {
		m := c.NewLogin(t, c.Servers[0].HTTPS(), login)
		m.GiveToken(t, m.Jwt)
		killed = killer.Run(t, m.JoinCommand()).Killed
		c.WantLoggedIn(t, m, m.Join(t))
		machines = append(machines, m)
	}

	leader := c.Leader(t)
	interrupted := c.NewLogin(t, leader.HTTPS(), login)
	interrupted.GiveToken(t, interrupted.Jwt)
	leader.Stop()
	run := lab.Start(t, interrupted.JoinCommand())
	e2e.AwaitProgress(t, run)
	leader.Start(t)
	c.WantLoggedIn(t, interrupted, run.Wait(t))
	machines = append(machines, interrupted)

	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	for _, m := range machines {
		c.WantNodeToken(t, e2e.ConsulTokenIn(t, m.Out), m.Node)
		if n := len(c.AgentTokens(t, m.Node)); n != 1 {
			t.Errorf("%s has %d tokens after the sweep", m.Node, n)
		}
	}
}

func TestConsulSweepSparesTheLoginsOfCopiedMachines(t *testing.T) {
	t.Parallel()
	c := e2e.StartConsul(t, 1)
	jwtFile := filepath.Join(lab.Dir(t), "jwt")
	image := lab.NewMachine(t)
	image.GiveConfig(t, fmt.Sprintf(
		"joins: {default: {addresses: [%q], consul: {datacenter: %s, ca_file: %s, login: {method: %s, jwt_file: %s}}}}",
		c.Servers[0].HTTPS(), lab.ConsulDatacenter, c.CAFile, c.NewAuthMethod(t, c.Signer), jwtFile))
	login := func(m *lab.Machine, node string, lifetime time.Duration) lab.Result {
		lab.WriteFile(t, jwtFile, c.Signer.JWT(t, node, lifetime))
		return lab.Exec(t,
			e2e.WithFileAt("/etc/machine-id", lab.WriteFile(t, filepath.Join(m.Dir, "id"), node), m.JoinCommand()))
	}
	login(image, "image", -time.Hour).Expect(t, e2e.ExitRefused)

	copies := map[string]*lab.Machine{"prompt": lab.NewMachine(t), "slow": lab.NewMachine(t)}
	for node, m := range copies {
		lab.Exec(t, exec.Command("cp", "-a", image.State, m.State)).Expect(t, 0)
		m.Flags = image.Flags
		if node == "slow" {
			login(m, node, -time.Hour).Expect(t, e2e.ExitRefused)
		}
		login(m, node, time.Hour).Expect(t, 0)
	}
	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	for node, m := range copies {
		c.WantNodeToken(t, e2e.ConsulTokenIn(t, m.Out), node)
	}
}
