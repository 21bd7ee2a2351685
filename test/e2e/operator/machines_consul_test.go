//go:build lab

package operator_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// These are the policies that the manual gives.
const (
	rulesToList = `acl = "read"
		key_prefix "tokenjoin/" { policy = "read" }
		node_prefix "" { policy = "read" }`
	rulesToRevoke = `acl = "write"
		operator = "write"
		key_prefix "tokenjoin/" { policy = "write" }
		node_prefix "" { policy = "write" }`
)

// consulFleet is a cluster of its own, whose operators have no more rights than they need.
type consulFleet struct {
	e2e.ConsulCluster
	reader, revoker desk
	authMethod      string
}

func newConsulFleet(t *testing.T) consulFleet {
	c := e2e.StartConsul(t, 1)
	admin := desk{"consul", c.Env()}
	reader, revoker := admin.with(c.TokenWith(t, rulesToList)), admin.with(c.TokenWith(t, rulesToRevoke))
	return consulFleet{c, reader, revoker, c.NewAuthMethod(t, c.Signer)}
}

func (c consulFleet) join(t *testing.T, node string) *lab.Machine {
	t.Helper()
	m, _ := e2e.MachineHolding(t, c.Mint(t, node))
	m.Join(t).Expect(t, 0)
	return m
}

func (c consulFleet) logIn(t *testing.T) e2e.ConsulLogin {
	t.Helper()
	m := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+c.authMethod)
	m.GiveToken(t, m.Jwt)
	c.WantLoggedIn(t, m, m.Join(t))
	return m
}

func (c consulFleet) start(t *testing.T, m *lab.Machine, node string) *lab.ConsulAgent {
	t.Helper()
	agent := c.NewAgent(t, m.Out)
	agent.Start(t)
	agent.AwaitMember(t, node)
	return agent
}

// quit has agents leave gracefully.
func (c consulFleet) quit(t *testing.T, agents ...*lab.ConsulAgent) {
	t.Helper()
	var runs []*lab.Process
	for _, agent := range agents {
		leave := lab.ConsulCommand(t, nil, "leave", "-http-addr", agent.HTTP, "-token", c.Management)
		runs = append(runs, lab.Start(t, leave))
	}
	for _, run := range runs {
		run.Wait(t).Expect(t, 0)
	}
}

// traces names all that the cluster holds of a node.
func (c consulFleet) traces(t *testing.T, node string) []string {
	t.Helper()
	found := c.Keys(t, "tokenjoin/records/"+node+"/")
	for _, token := range c.AgentTokens(t, node) {
		found = append(found, token.AccessorID)
	}
	for _, path := range []string{"/v1/agent/members", "/v1/catalog/nodes"} {
		if strings.Contains(c.CallAs(t, c.Management, http.MethodGet, path, nil).Body, `"`+node+`"`) {
			found = append(found, path)
		}
	}
	return found
}

func TestListAndRevokeConsulTokens(t *testing.T) {
	t.Parallel()
	c := newConsulFleet(t)
	var foreign lab.ConsulToken
	c.Call(t, http.MethodPut, "/v1/acl/token", map[string]any{"NodeIdentities": []any{
		map[string]string{"NodeName": "by-hand", "Datacenter": lab.ConsulDatacenter},
	}}, &foreign)
	c.Call(t, http.MethodPut, "/v1/catalog/register", map[string]any{"Node": "by-hand", "Address": "198.19.0.1"}, nil)
	c.Call(t, http.MethodPut, "/v1/acl/token", map[string]any{
		"Description":    "tokenjoin agent far",
		"NodeIdentities": []any{map[string]string{"NodeName": "far", "Datacenter": "west"}},
	}, nil)
	blind := []desk{
		c.revoker.with(c.TokenWith(t, strings.ReplaceAll(rulesToRevoke, `node_prefix ""`, `node_prefix "none"`))),
		c.revoker.with(c.TokenWith(t, rulesToRevoke+"\n"+`node "twice" { policy = "deny" }`)),
		c.revoker.with(c.TokenWith(t, rulesToRevoke+"\n"+`key_prefix "tokenjoin/records/twice/" { policy = "deny" }`)),
	}
	before := c.Objects(t)

	pending, claimed := c.NewTicket(t), c.NewTicket(t)
	c.CallAs(t, claimed.ACLSecret, http.MethodPut, "/v1/kv/"+claimed.Key("claim"), "a machine")
	older, newer := c.join(t, "twice"), c.join(t, "twice")
	unspent := c.Mint(t, "twice")
	c.join(t, "deleted")
	c.Call(t, http.MethodDelete, "/v1/acl/token/"+c.AgentTokens(t, "deleted")[0].AccessorID, nil, nil)
	login, twin := c.logIn(t), lab.NewMachine(t)
	twin.GiveConfig(t, lab.ReadFile(t, login.Dir+"/given/config.yaml"))
	twin.GiveToken(t, login.Jwt)
	twin.Join(t).Expect(t, 0)

	minted := c.Objects(t)
	row := c.reader.await(t, pending.Node, "pending ticket")[0]
	if row.Accessor != c.AgentTokens(t, pending.Node)[0].AccessorID || row.Rights.Node != pending.Node ||
		!row.Expires.Equal(pending.Parsed.Expires) {
		t.Errorf("the pending ticket is %+v", row)
	}
	c.reader.await(t, claimed.Node, "claimed ticket?")
	c.reader.await(t, "twice", "orphaned ticket?", "joined ticket?", "pending ticket")
	if row := c.reader.await(t, "deleted", "revoked ticket?")[0]; !row.Expires.IsZero() {
		t.Errorf("a deleted token is %+v", row)
	}
	logins := c.reader.await(t, login.Node, "joined login?", "joined login?")
	if copies := logins[0].Copies; len(copies) != 1 || !strings.Contains(copies[0], logins[1].Accessor) {
		t.Errorf("two machines on one JWT are %+v", logins)
	}
	for _, name := range []string{"by-hand", "far", "twic", "../twice", foreign.AccessorID} {
		c.reader.await(t, name)
		c.revoker.run(t, e2e.ExitUsage, "revoke", name)
	}
	for _, d := range blind {
		d.run(t, e2e.ExitRefused, "list")
		d.run(t, e2e.ExitRefused, "revoke", "twice")
		d.run(t, e2e.ExitRefused, "sweep", "--dead-for=1s", "--dry-run")
	}
	plan := c.reader.run(t, 0, "revoke", "twice", "--dry-run")
	wantSame(t, "after reading", c.Objects(t), minted)

	done := c.revoker.run(t, 0, "revoke", "twice")
	wantSame(t, "the actions", done.Actions, plan.Actions)
	late, _ := e2e.MachineHolding(t, unspent)
	late.Join(t).Expect(t, e2e.ExitRefused)
	for _, name := range []string{pending.Node, claimed.Node, "deleted", login.Node} {
		c.revoker.revokeByFits(t, c.Front, "CONSUL_HTTP_ADDR", name)
	}
	for _, m := range []*lab.Machine{older, newer, login.Machine, twin} {
		m.Status(t, "--verify").Expect(t, e2e.ExitRefused)
	}
	wantSame(t, "after revoking", c.Objects(t), before)
	c.revoker.run(t, e2e.ExitUsage, "revoke", "twice")
}

// A sweep deletes a node's older token only for a newer one that a machine has installed, and that still works.
func TestSweepConsulKeepsATokenUntilItsSuccessorWorks(t *testing.T) {
	c := consulFleet{ConsulCluster: otherTicketServers.Consul(t)}
	admin, node := desk{"consul", c.Env()}, lab.UniqueName("node")
	m := c.join(t, node)
	for what, spoil := range map[string]func(){
		"pending": func() { c.Mint(t, node) },
		"claimed": func() { c.Call(t, http.MethodPut, c.entryOf(t, c.Mint(t, node))+"claim", "a machine", nil) },
		"erased":  func() { c.Call(t, http.MethodDelete, c.entryOf(t, c.Mint(t, node))+"sealed", nil, nil) },
		"deleted": func() {
			c.join(t, node)
			rows := admin.rows(t, node)
			c.Call(t, http.MethodDelete, "/v1/acl/token/"+rows[len(rows)-1].Accessor, nil, nil)
		},
	} {
		spoil()
		for range 2 {
			admin.run(t, 0, "sweep")
		}
		if m.Status(t, "--verify").Exit != 0 {
			t.Fatalf("the token was deleted for a successor that is %s", what)
		}
	}
	m.GiveToken(t, c.Mint(t, node))
	m.Join(t).Expect(t, 0)
	admin.run(t, 0, "sweep")
	m.Status(t, "--verify").Expect(t, 0)
	admin.await(t, node, "joined ticket?")
}

func (c consulFleet) entryOf(t *testing.T, line string) string {
	return "/v1/kv/" + consulkv.IDOf(e2e.ParseConsulTicket(t, line)).Folder()
}

func TestRevokeConsulAgents(t *testing.T) {
	t.Parallel()
	c := newConsulFleet(t)
	before := c.Objects(t)
	running := c.join(t, "running")
	agent := c.start(t, running, "running")
	c.reader.await(t, "running", "joined ticket")
	if done := c.revoker.run(t, 0, "revoke", "running"); len(done.Notes) != 2 {
		t.Errorf("want notes on the agent and on the gossip key, got %q", done.Notes)
	}
	running.Status(t, "--verify").Expect(t, e2e.ExitRefused)
	wantSame(t, "a running agent", c.traces(t, "running"), nil)

	intro, login := c.NewAutoConfigured(t), c.logIn(t)
	intro.JoinAndStartAgent(t).Expect(t, 0)
	intro.Agent.AwaitMember(t, intro.Node)
	loginAgent := c.start(t, login.Machine, login.Node)
	c.reader.await(t, intro.Node, "joined auto-config")
	c.reader.await(t, login.Node, "joined login")

	// A login that leaves deletes its own token, so only its agent's name is left.
	intro.Agent.Stop()
	c.quit(t, loginAgent)
	c.reader.await(t, login.Node, "left login?")
	c.revoker.run(t, 0, "revoke", c.revoker.leave(t, login.Machine))
	c.reader.await(t, intro.Node, "joined auto-config?")
	c.revoker.revokeByFits(t, c.Front, "CONSUL_HTTP_ADDR", c.revoker.leave(t, intro.Machine))
	for _, node := range []string{"running", intro.Node, login.Node} {
		wantSame(t, node, c.traces(t, node), nil)
	}
	wantSame(t, "after revoking", c.Objects(t), before)

	// It still has the gossip key, but needs its token for a certificate before it starts.
	agent.Stop()
	agent.Start(t)
	lab.Eventually(t, func() error {
		if !strings.Contains(agent.Log(), "ACL not found") {
			return errors.New("the agent is not refused: " + agent.Log())
		}
		return nil
	})
	wantSame(t, "after a restart", c.traces(t, "running"), nil)
}

func TestSweepRevokesDeadConsulNodes(t *testing.T) {
	t.Parallel()
	c := newConsulFleet(t)
	machines, agents := map[string]*lab.Machine{}, map[string]*lab.ConsulAgent{}
	for _, node := range []string{"left", "back", "forgotten"} {
		machines[node] = c.join(t, node)
		agents[node] = c.start(t, machines[node], node)
	}
	// No sweep sees the mark of the second, since it leaves the catalog first.
	intro, unmarked, idle := c.NewAutoConfigured(t), c.NewAutoConfigured(t), c.join(t, "idle")
	for _, m := range []*e2e.AutoConfigured{intro, unmarked} {
		m.JoinAndStartAgent(t).Expect(t, 0)
		m.Agent.AwaitMember(t, m.Node)
	}
	c.quit(t, agents["left"], unmarked.Agent)
	c.reader.await(t, unmarked.Node, "left auto-config?")
	c.reader.await(t, "left", "left ticket?")
	c.revoker.awaitTrusted(t, []string{"left"})
	if states := sweptStates(t, c.revoker.exec(t, "sweep")); states["left"] != "left" || states["back"] != "joined" {
		t.Errorf("a sweep shows %v", states)
	}

	for _, agent := range []*lab.ConsulAgent{agents["back"], agents["forgotten"], intro.Agent} {
		agent.Stop()
	}
	gone := []string{"left", "back", "forgotten", intro.Node}
	c.revoker.awaitTrusted(t, gone, "--dead-for=1h")
	c.Call(t, http.MethodPut, "/v1/agent/force-leave/forgotten?prune", nil, nil)
	c.reader.await(t, "forgotten", "left ticket?")
	c.reader.await(t, "back", "joined ticket?")

	hiding := c.revoker.with(c.TokenWith(t, rulesToRevoke+"\n"+`node "back" { policy = "deny" }`))
	noted := c.Objects(t)
	c.revoker.awaitTrusted(t, nil, "--dead-for=1s", "--dry-run")
	hiding.run(t, e2e.ExitRefused, "sweep", "--dead-for=1s")
	wantSame(t, "after a dry run, and one without the right to see", c.Objects(t), noted)

	// One comes back, and another has a successor on its way.
	agents["back"].Start(t)
	agents["back"].AwaitMember(t, "back")
	successor, _ := e2e.MachineHolding(t, c.Mint(t, "left"))
	wantSame(t, "trusted", c.revoker.trusted(t, "--dead-for=1s"), nil)
	for _, node := range []string{"forgotten", intro.Node} {
		wantSame(t, node, c.traces(t, node), nil)
	}
	machines["left"].Status(t, "--verify").Expect(t, e2e.ExitRefused)
	successor.Join(t).Expect(t, 0)

	// Its time starts again. The machine that then takes its name has not gone, though the name's agent has.
	c.quit(t, agents["back"])
	c.reader.await(t, "back", "left ticket?")
	wantSame(t, "trusted", c.revoker.trusted(t, "--dead-for=1s"), []string{"back"})
	heir := c.join(t, "back")
	c.reader.await(t, "back", "orphaned ticket?", "joined ticket?")
	wantSame(t, "trusted", c.revoker.trusted(t), nil)
	for _, m := range []*lab.Machine{idle, successor, heir} {
		m.Status(t, "--verify").Expect(t, 0)
	}

	// A server tells an operator who may read its config that it takes only tokenjoin's JWTs.
	c.reader.await(t, unmarked.Node, "left auto-config?")
	desk{"consul", c.Env()}.awaitTrusted(t, nil, "--dead-for=1s")
	wantSame(t, unmarked.Node, c.traces(t, unmarked.Node), nil)
}
