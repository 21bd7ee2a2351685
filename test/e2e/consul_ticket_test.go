package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulTicketMakesAMember(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k := c.newTicket(t)
	if !strings.HasPrefix(k.line, "tj1.consul.") || len(k.line) > 512 {
		t.Errorf("want one short ticket, got %d characters", len(k.line))
	}
	a := k.given(t)
	a.wantJoined(t, a.Join(t))
	c.wantLastingMember(t, a.Machine, k.node)
	c.wantConfined(t, consulTokenIn(t, a.Out), k.node)

	c.Call(t, http.MethodDelete, "/v1/acl/token/"+c.AgentTokens(t, k.node)[0].AccessorID, nil, nil)
	wantFailure(t, a.Status(t, "--verify"), exitRefused)
}

// It is not parallel, because it takes all the processors that there are.
func TestConsulRaceHasOneWinner(t *testing.T) {
	const machines, rounds = 64, 50
	c := sharedConsul(t)
	for round := range rounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			k := c.newTicket(t)
			var (
				attempts []attempt
				runs     []*lab.Process
			)
			for range machines {
				attempts = append(attempts, k.given(t))
			}
			for i, a := range attempts {
				runs = append(runs, lab.Start(t, a.JoinCommand("--address", c.Servers[i%len(c.Servers)].HTTPS())))
			}
			winners := 0
			for i, run := range runs {
				if result := run.Wait(t); result.Exit == 0 {
					winners++
					attempts[i].wantJoined(t, result)
				} else if wantFailure(t, result, exitRefused); exists(filepath.Join(attempts[i].Out, "tokenjoin.token")) {
					t.Errorf("a loser has credentials after %v", result)
				}
			}
			if winners != 1 {
				t.Errorf("%d machines won", winners)
			}
		})
	}
}

func TestConsulTicketReachesOnlyItsEntry(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k, other := c.newTicket(t), c.newTicket(t)
	for _, request := range [][2]string{
		{http.MethodGet, "/v1/kv/" + other.key("sealed")},
		{http.MethodGet, "/v1/kv/tokenjoin/records/" + k.node + "/" + k.id},
		{http.MethodDelete, "/v1/kv/tokenjoin/records/" + k.node + "/" + k.id},
		{http.MethodPut, "/v1/kv/anything"},
		{http.MethodGet, "/v1/acl/token/" + c.AgentTokens(t, k.node)[0].AccessorID},
		{http.MethodGet, "/v1/operator/keyring"},
	} {
		if reply := c.CallAs(t, k.aclSecret, request[0], request[1], nil); reply.Status == http.StatusOK {
			t.Errorf("the ticket may %s %s", request[0], request[1])
		}
	}

	var stored []struct{ Value []byte }
	c.Call(t, http.MethodGet, "/v1/kv/tokenjoin/?recurse", nil, &stored)
	a := k.given(t)
	a.wantJoined(t, a.Join(t))
	for _, entry := range stored {
		for _, secret := range append(k.secrets(), c.GossipKey, consulTokenIn(t, a.Out)) {
			if strings.Contains(string(entry.Value), secret) {
				t.Fatal("the KV store held a secret in the clear")
			}
		}
	}
}

func TestConsulSpentTicketYieldsNothing(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k := c.newTicket(t)
	sealed := "/v1/kv/" + k.key("sealed")
	if reply := c.CallAs(t, k.aclSecret, http.MethodGet, sealed, nil); reply.Status != http.StatusOK {
		t.Fatalf("before the join, the ticket's own entry gave HTTP %d", reply.Status)
	}
	a := k.given(t)
	a.wantJoined(t, a.Join(t))

	for _, query := range []string{"", "?stale", "?consistent"} {
		lab.Eventually(t, func() error {
			if c.CallAs(t, k.aclSecret, http.MethodGet, sealed+query, nil).Status == http.StatusOK {
				return fmt.Errorf("GET %s%s still answers", sealed, query)
			}
			return nil
		})
	}
	// The holder may write under the entry, so it can take the claim away. That must not bring anything back.
	c.CallAs(t, k.aclSecret, http.MethodDelete, "/v1/kv/"+k.key("claim"), nil)
	late := k.given(t)
	wantFailure(t, late.Join(t), exitRefused)
	if exists(filepath.Join(late.Out, "tokenjoin.token")) {
		t.Error("a second machine has credentials")
	}
	c.wantNodeToken(t, consulTokenIn(t, a.Out), k.node)
}

// consulWinners spends each ticket on a machine of its own, and returns the machines that joined.
func consulWinners(t *testing.T, lines []string) (joined []*lab.Machine) {
	t.Helper()
	for _, line := range lines {
		m := lab.NewMachine(t)
		m.GiveToken(t, line)
		if result := m.Join(t); result.Exit == 0 {
			joined = append(joined, m)
		} else {
			wantFailure(t, result, exitRefused)
		}
	}
	return joined
}

func (c consulCluster) wantOneOfEach(t *testing.T, node string) {
	t.Helper()
	tickets := c.Tokens(t, func(token lab.ConsulToken) bool {
		return strings.HasPrefix(token.Description+" ", "tokenjoin ticket "+node+" ")
	})
	if agents, records := c.AgentTokens(t, node), c.Keys(t, "tokenjoin/records/"+node+"/"); len(agents) != 1 || len(tickets) != 1 || len(records) != 1 {
		t.Errorf("%s has %d agent tokens, %d ticket tokens and %d records", node, len(agents), len(tickets), len(records))
	}
}

func TestConsulMintingAgainLeavesOneTicket(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	first := c.newTicket(t)
	second := c.readTicket(t, first.node, c.Mint(t, first.node))
	c.wantOneOfEach(t, first.node)
	if first.stored(t, "sealed") || slices.Contains(c.Policies(t), "tokenjoin-ticket-"+first.id) {
		t.Error("the first ticket's entry or policy is left")
	}
	wantFailure(t, first.given(t).Join(t), exitRefused, "mint")
	a := second.given(t)
	a.wantJoined(t, a.Join(t))

	c.Mint(t, first.node)
	c.wantNodeToken(t, consulTokenIn(t, a.Out), first.node)
}

func TestConsulConcurrentMintsLeaveOneTicket(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	for range 3 {
		node := lab.UniqueName("node")
		var runs []*lab.Process
		for range 20 {
			runs = append(runs, lab.Start(t, c.Tokenjoin("mint", "consul", "--node", node, "--gossip-key-file", c.GossipKeyFile)))
		}
		var lines []string
		for _, run := range runs {
			if result := run.Wait(t); result.Exit == 0 {
				lines = append(lines, result.Stdout)
			} else if wantFailure(t, result, result.Exit, "another"); result.Stdout != "" {
				t.Errorf("a mint that failed printed a ticket: %v", result)
			}
		}
		c.wantOneOfEach(t, node)
		joined := consulWinners(t, lines)
		if len(joined) != 1 {
			t.Fatalf("%d of %d tickets were live", len(joined), len(lines))
		}
		c.wantNodeToken(t, consulTokenIn(t, joined[0].Out), node)
	}
}

func TestConsulNewTicketReplacesTheCredentials(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k := c.newTicket(t)
	a := k.given(t)
	a.wantJoined(t, a.Join(t))
	old := consulTokenIn(t, a.Out)

	a.GiveToken(t, c.Mint(t, k.node))
	a.Join(t).Expect(t, 0)
	fresh := consulTokenIn(t, a.Out)
	c.wantNodeToken(t, fresh, k.node)
	if fresh == old {
		t.Error("the token was not replaced")
	}

	lab.Must(t, os.RemoveAll(a.Out))
	a.Join(t).Expect(t, 0)
	if consulTokenIn(t, a.Out) != fresh {
		t.Error("lost files were not restored")
	}
}

func TestConsulLeaderFailures(t *testing.T) {
	t.Parallel()
	c := startConsul(t, 3)

	t.Run("leader stopped once the claim is in", func(t *testing.T) {
		leader := c.Leader(t)
		proxy := lab.NewProxy(t, lab.FreeAddress(), leader.HTTPS())
		k := c.newTicket(t, "--address", proxy.Address)
		var once sync.Once
		proxy.DropWhen(func(now lab.Moment) (stopped bool) {
			if now == lab.BeforeReply && !k.live(t) {
				once.Do(func() { leader.Stop(); stopped = true })
			}
			return stopped
		})
		a := k.given(t)
		wantFailure(t, a.Join(t, "--timeout=3s"), exitUnreached)
		survivor := c.Servers[(slices.Index(c.Servers, leader)+1)%len(c.Servers)]
		a.wantJoined(t, a.Join(t, "--address", survivor.HTTPS()))
		leader.Start(lasting{t})
		c.AwaitReady(t)
	})

	t.Run("leader stopped amid many joins", func(t *testing.T) {
		var attempts []attempt
		for range 12 {
			attempts = append(attempts, c.newTicket(t).given(t))
		}
		leader := c.Leader(t)
		var runs []*lab.Process
		for i, a := range attempts {
			runs = append(runs, lab.Start(t, a.JoinCommand()))
			if i == len(attempts)/2 {
				runs[0].Wait(t)
				leader.Stop()
			}
		}
		for i, run := range runs {
			attempts[i].wantJoined(t, run.Wait(t))
		}
		leader.Start(lasting{t})
		c.AwaitReady(t)
	})

	t.Run("no leader", func(t *testing.T) {
		a := c.newTicket(t).given(t)
		c.Servers[1].Stop()
		c.Servers[2].Stop()
		lab.Eventually(t, func() error {
			if leader := c.CallAs(t, "", http.MethodGet, "/v1/status/leader", nil).Body; strings.Contains(leader, ":") {
				return fmt.Errorf("the leader is %s", leader)
			}
			return nil
		})
		// A server holds a request for seven seconds before it says that it has no leader.
		wantFailure(t, a.Join(t, "--timeout=10s"), exitUnreached, "leader")

		run := lab.Start(t, a.JoinCommand())
		awaitProgress(t, run)
		c.Servers[1].Start(t)
		a.wantJoined(t, run.Wait(t))
	})
}

func TestConsulOnASingleServer(t *testing.T) {
	t.Parallel()
	c := startConsul(t, 1)

	t.Run("the gossip key comes from the keyring", func(t *testing.T) {
		m := lab.NewMachine(t)
		m.GiveToken(t, lab.Exec(t, c.Tokenjoin("mint", "consul", "--node=keyring")).Expect(t, 0).Stdout)
		m.Join(t).Expect(t, 0)
		c.wantLastingMember(t, m, "keyring")
	})

	t.Run("the documented rights are enough", func(t *testing.T) {
		c.Call(t, http.MethodPut, "/v1/acl/policy", map[string]any{"Name": "operator", "Rules": `
			acl = "write"
			keyring = "read"
			key_prefix "tokenjoin/" { policy = "write" }
			agent_prefix "" { policy = "read" }
			node_prefix "" { policy = "read" }`}, nil)
		var token struct{ SecretID string }
		c.Call(t, http.MethodPut, "/v1/acl/token", map[string]any{"Policies": []any{map[string]string{"Name": "operator"}}}, &token)
		for _, args := range [][]string{{"mint", "consul", "--node=modest"}, {"mint", "consul", "--node=modest"}, {"sweep"}} {
			cmd := c.Tokenjoin(args...)
			cmd.Env = append(cmd.Env, "CONSUL_HTTP_TOKEN="+token.SecretID)
			lab.Exec(t, cmd).Expect(t, 0)
		}
		c.wantOneOfEach(t, "modest")
	})

	t.Run("a node that joined twice keeps its last token", func(t *testing.T) {
		m := lab.NewMachine(t)
		for range 2 {
			m.GiveToken(t, c.Mint(t, "twice"))
			m.Join(t).Expect(t, 0)
		}
		lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
		c.wantNodeToken(t, consulTokenIn(t, m.Out), "twice")
		if n := len(c.AgentTokens(t, "twice")); n != 1 {
			t.Errorf("the node has %d tokens", n)
		}
	})

	t.Run("a mint that is killed leaves nothing after the next", func(t *testing.T) {
		policies := len(c.Policies(t))
		steps := 0
		for killed := true; killed; {
			steps++
			node := lab.UniqueName("node")
			killed = lab.Trace{KillAfter: steps}.Run(t, c.Tokenjoin("mint", "consul", "--node", node)).Killed
			c.Mint(t, node)
			c.wantOneOfEach(t, node)
		}
		if made := len(c.Policies(t)) - policies; made != steps {
			t.Errorf("%d nodes have %d policies", steps, made)
		}
	})

	t.Run("a ticket outlives a restart of the whole cluster", func(t *testing.T) {
		a := c.newTicket(t).given(t)
		c.Servers[0].Stop()
		run := lab.Start(t, a.JoinCommand())
		awaitProgress(t, run)
		c.Servers[0].Start(t)
		a.wantJoined(t, run.Wait(t))
	})
}
