//go:build lab

package consul_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// consulWinners spends each ticket on a machine of its own, and returns the machines that joined.
func consulWinners(t *testing.T, lines []string) (joined []*lab.Machine) {
	t.Helper()
	for _, line := range lines {
		m := lab.NewMachine(t)
		m.GiveToken(t, line)
		if result := m.Join(t); result.Exit == 0 {
			joined = append(joined, m)
		} else {
			e2e.WantFailure(t, result, e2e.ExitRefused)
		}
	}
	return joined
}

func TestConsulMintingAgainLeavesOneTicket(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	first := c.NewTicket(t)
	second := c.ReadTicket(t, first.Node, c.Mint(t, first.Node))
	c.WantOneOfEach(t, first.Node)
	if first.Stored(t, "sealed") || slices.Contains(c.Policies(t), "tokenjoin-ticket-"+first.ID) {
		t.Error("the first ticket's entry or policy is left")
	}
	e2e.WantFailure(t, first.Given(t).Join(t), e2e.ExitRefused, "mint")
	a := second.Given(t)
	a.WantJoined(t, a.Join(t))

	c.Mint(t, first.Node)
	c.WantNodeToken(t, e2e.ConsulTokenIn(t, a.Out), first.Node)
}

func TestConsulConcurrentMintsLeaveOneTicket(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	for range 3 {
		node := lab.UniqueName("node")
		var runs []*lab.Process
		for range 20 {
			runs = append(runs,
				lab.Start(t, c.Tokenjoin("mint", "consul", "--node", node, "--gossip-key-file", c.GossipKeyFile)))
		}
		var lines []string
		for _, run := range runs {
			if result := run.Wait(t); result.Exit == 0 {
				lines = append(lines, result.Stdout)
			} else if e2e.WantFailure(t, result, result.Exit, "another"); result.Stdout != "" {
				t.Errorf("a mint that failed printed a ticket: %v", result)
			}
		}
		c.WantOneOfEach(t, node)
		joined := consulWinners(t, lines)
		if len(joined) != 1 {
			t.Fatalf("%d of %d tickets were live", len(joined), len(lines))
		}
		c.WantNodeToken(t, e2e.ConsulTokenIn(t, joined[0].Out), node)
	}
}

func TestConsulOnASingleServer(t *testing.T) {
	t.Parallel()
	c := e2e.StartConsul(t, 1)

	t.Run("the documented rights are enough", func(t *testing.T) {
		c.Call(t, http.MethodPut, "/v1/acl/policy", map[string]any{"Name": "operator", "Rules": `
			acl = "write"
			keyring = "read"
			key_prefix "tokenjoin/" { policy = "write" }
			agent_prefix "" { policy = "read" }
			node_prefix "" { policy = "read" }`}, nil)
		var token struct{ SecretID string }
		c.Call(t, http.MethodPut, "/v1/acl/token",
			map[string]any{"Policies": []any{map[string]string{"Name": "operator"}}}, &token)
		for _, args := range [][]string{{"mint", "consul", "--node=modest"}, {"mint", "consul", "--node=modest"},
			{"sweep"}} {
			cmd := c.Tokenjoin(args...)
			cmd.Env = append(cmd.Env, "CONSUL_HTTP_TOKEN="+token.SecretID)
			lab.Exec(t, cmd).Expect(t, 0)
		}
		c.WantOneOfEach(t, "modest")
	})

	t.Run("the gossip key comes from the keyring", func(t *testing.T) {
		m := lab.NewMachine(t)
		m.GiveToken(t, lab.Exec(t, c.Tokenjoin("mint", "consul", "--node=keyring")).Expect(t, 0).Stdout)
		m.Join(t).Expect(t, 0)
		c.WantLastingMember(t, m, "keyring")
	})

	t.Run("a node that joined twice keeps its last token", func(t *testing.T) {
		m := lab.NewMachine(t)
		for range 2 {
			m.GiveToken(t, c.Mint(t, "twice"))
			m.Join(t).Expect(t, 0)
		}
		lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
		c.WantNodeToken(t, e2e.ConsulTokenIn(t, m.Out), "twice")
		if n := len(c.AgentTokens(t, "twice")); n != 1 {
			t.Errorf("the node has %d tokens", n)
		}
	})

	t.Run("a mint that is killed leaves nothing after the next", func(t *testing.T) {
		policies := len(c.Policies(t))
		steps := 0
		var killer lab.Killer
		for killed := true; killed; {
			steps++
			node := lab.UniqueName("node")
			killed = killer.Run(t,
				c.Tokenjoin("mint", "consul", "--node", node, "--gossip-key-file", c.GossipKeyFile)).Killed
			c.Mint(t, node)
			c.WantOneOfEach(t, node)
		}
		if made := len(c.Policies(t)) - policies; made != steps {
			t.Errorf("%d nodes have %d policies", steps, made)
		}
	})

	t.Run("a ticket outlives a restart of the whole cluster", func(t *testing.T) {
		a := c.NewTicket(t).Given(t)
		c.Servers[0].Stop()
		run := lab.Start(t, a.JoinCommand())
		e2e.AwaitProgress(t, run)
		c.Servers[0].Start(t)
		a.WantJoined(t, run.Wait(t))
	})
}
