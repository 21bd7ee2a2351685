package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// autoConfigured is a machine that joins by auto_config, and its agent.
type autoConfigured struct {
	*lab.Machine
	cluster consulCluster
	agent   *lab.ConsulAgent
	node    string

	tokenFile, jwt string
	expires        time.Time
}

func (c consulCluster) newAutoConfigured(t *testing.T, flags ...string) *autoConfigured {
	t.Helper()
	m := &autoConfigured{Machine: lab.NewMachine(t), cluster: c, node: lab.UniqueName("node")}
	m.agent = c.NewAgent(t, m.Out)
	m.GiveConfig(t, fmt.Sprintf("joins: {default: {consul: {data_dir: %s}, run: [[touch, %s]]}}", m.agent.DataDir, m.hookMark()))
	m.give(t, flags...)
	return m
}

func (m *autoConfigured) hookMark() string { return filepath.Join(m.Dir, "activated") }

func (m *autoConfigured) give(t *testing.T, flags ...string) {
	t.Helper()
	args := append([]string{"mint", "consul", "--auto-config", "--signing-key", m.cluster.signer.KeyFile, "--node", m.node}, flags...)
	line := strings.TrimSpace(lab.Exec(t, m.cluster.Tokenjoin(args...)).Expect(t, 0).Stdout)
	parsed := parseConsulTicket(t, line)
	m.tokenFile, m.jwt, m.expires = m.GiveToken(t, line), parsed.Secret.Reveal(), parsed.Expires
}

// join runs tokenjoin, and starts the agent when the hook asks for it, as a service manager would.
func (m *autoConfigured) join(t *testing.T, flags ...string) lab.Result {
	t.Helper()
	run := lab.Start(t, m.JoinCommand(flags...))
	lab.Eventually(t, func() error {
		running := run.Running()
		if exists(m.hookMark()) {
			return nil
		}
		if !running {
			t.Fatalf("the agent was never activated: %v", run.Wait(t))
		}
		return errors.New("the hook has not run")
	})
	m.agent.Start(t)
	return run.Wait(t)
}

func (m *autoConfigured) wantErased(t *testing.T, result lab.Result) {
	t.Helper()
	result.Expect(t, 0)
	places := tree(t, m.Dir, m.agent.DataDir)
	places["the output"] = fileState{content: result.Stdout + result.Stderr}
	for place, state := range places {
		if strings.Contains(state.content, m.jwt) {
			t.Errorf("%s holds the JWT", place)
		}
	}
	if exists(m.tokenFile) {
		t.Errorf("the token is still there after %v", result)
	}
}

func (m *autoConfigured) await(t *testing.T, logged string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if !strings.Contains(m.agent.Log(), logged) {
			return fmt.Errorf("no %q in\n%s", logged, m.agent.Log())
		}
		return nil
	})
}

func TestConsulAutoConfigMakesAMember(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	m := c.newAutoConfigured(t)
	m.wantErased(t, m.join(t))
	wantConsulAccepts(t, m.Out)
	m.agent.AwaitMember(t, m.node)
	m.Status(t, "--verify").Expect(t, 0)
	m.Join(t).Expect(t, 0)

	tokens := c.AgentTokens(t, m.node)
	if len(tokens) != 1 {
		t.Fatalf("the node has %d tokens", len(tokens))
	}
	var token struct{ SecretID string }
	c.Call(t, http.MethodGet, "/v1/acl/token/"+tokens[0].AccessorID, nil, &token)
	c.wantConfined(t, token.SecretID, m.node)
}

func TestConsulAutoConfigKeepsTheTokenUntilTheAgentHasItsConfig(t *testing.T) {
	t.Parallel()
	m := sharedConsul(t).newAutoConfigured(t)
	result := m.Join(t, briefly)
	wantFailure(t, result, exitUnreached, "auto-config.json")
	if !exists(m.tokenFile) {
		t.Fatalf("the token was erased by %v", result)
	}
	for path, state := range tree(t, m.Out, m.State) {
		if strings.Contains(state.content, m.jwt) && state.mode.Perm() != 0o600 {
			t.Errorf("%s holds the JWT and has mode %v", path, state.mode)
		}
	}
	m.wantErased(t, m.join(t))
	m.agent.AwaitMember(t, m.node)
}

func TestConsulAutoConfigKilledAtEachStep(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	// One machine gets a step further each time, first with no agent and then with one.
	m := c.newAutoConfigured(t)
	killRepeatedly := func(flags ...string) lab.Result {
		for step := 1; ; step++ {
			if run := (lab.Trace{KillAfter: step}).Run(t, m.JoinCommand(flags...)); !run.Killed {
				return run.Result
			}
		}
	}
	killRepeatedly("--timeout=300ms").Expect(t, exitUnreached)
	m.agent.Start(t)
	m.agent.AwaitMember(t, m.node)
	m.wantErased(t, killRepeatedly())
	if tokens := c.AgentTokens(t, m.node); len(tokens) != 1 {
		t.Errorf("the node has %d tokens", len(tokens))
	}
}

// The request is the agent's own, and Consul makes a token for each.
func TestConsulAutoConfigReplyLost(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	proxy := lab.NewProxy(t, lab.FreeAddress(), c.Servers[0].RPC())
	m := c.newAutoConfigured(t, "--join", proxy.Address)
	var dropped atomic.Bool
	proxy.DropWhen(func(now lab.Moment) bool {
		return now == lab.BeforeReply && len(c.AgentTokens(t, m.node)) > 0 && !dropped.Swap(true)
	})
	m.wantErased(t, m.join(t))
	m.agent.AwaitMember(t, m.node)
	if tokens := c.AgentTokens(t, m.node); len(tokens) != 2 {
		t.Errorf("want the lost token and the one in use, got %d", len(tokens))
	}
}

func TestConsulAutoConfigTokenIsBoundToItsNodeAndReusable(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	first := c.newAutoConfigured(t)
	line := lab.ReadFile(t, first.tokenFile)
	first.wantErased(t, first.join(t))
	first.agent.Stop()

	renamed, altered := c.newAutoConfigured(t), parseConsulTicket(t, line)
	altered.Name = renamed.node
	renamed.GiveToken(t, altered.Encode().Reveal())
	renamed.join(t, briefly).Expect(t, exitUnreached)
	renamed.await(t, "Failed JWT claim assertion")
	if tokens := c.AgentTokens(t, renamed.node); len(tokens) != 0 {
		t.Errorf("another node got %d tokens", len(tokens))
	}

	twin := c.newAutoConfigured(t)
	twin.GiveToken(t, line)
	twin.join(t).Expect(t, 0)
	if tokens := c.AgentTokens(t, first.node); len(tokens) != 2 {
		t.Errorf("the docs say that each use yields a token, but two uses gave %d", len(tokens))
	}
}

// It joins before it goes parallel, so that the JWT's life passes while other tests run.
func TestConsulAutoConfigOutlivesItsJWT(t *testing.T) {
	c := sharedConsul(t)
	m := c.newAutoConfigured(t, "--ttl=1m")
	plug := m.agent.BehindCable(t)
	line := lab.ReadFile(t, m.tokenFile)
	m.wantErased(t, m.join(t))
	m.agent.AwaitMember(t, m.node)
	plug(false)
	t.Parallel()

	time.Sleep(time.Until(m.expires.Add(2 * time.Second)))
	late := c.newAutoConfigured(t)
	late.GiveToken(t, line)
	wantFailure(t, late.Join(t, briefly), exitRefused, "expired")

	if members := lab.Exec(t, c.AdminCommand(t, "members")).Stdout; !regexp.MustCompile(m.node + ` .* failed `).MatchString(members) {
		t.Fatalf("the disconnection went unnoticed:\n%s", members)
	}
	plug(true)
	m.agent.AwaitMember(t, m.node)

	m.agent.Stop()
	m.agent.Start(t)
	m.agent.AwaitMember(t, m.node)
}

func TestConsulAutoConfigNeedsANewTokenOnceItsCertificateExpires(t *testing.T) {
	t.Parallel()
	m := sharedConsul(t).newAutoConfigured(t)
	m.wantErased(t, m.join(t))
	m.agent.AwaitMember(t, m.node)
	m.agent.Stop()
	m.agent.AgeCertificate(t, time.Now().Add(-time.Minute))
	m.agent.Start(t)
	m.await(t, "intro token")
	if m.agent.Reaches() == nil {
		t.Fatal("the docs say that such an agent is cut off, but it reaches the servers")
	}
	wantFailure(t, m.Status(t, "--verify"), exitRefused, "expired")

	m.give(t)
	m.wantErased(t, m.Join(t))
	m.agent.AwaitMember(t, m.node)
	m.Status(t, "--verify").Expect(t, 0)
}

func TestConsulAutoConfigTokenExpiresWhileTheAgentIsDown(t *testing.T) {
	t.Parallel()
	m := sharedConsul(t).newAutoConfigured(t, "--ttl=5s")
	wantFailure(t, m.Join(t), exitRefused, "expired", "--auto-config")
	time.Sleep(time.Until(m.expires.Add(2 * time.Second))) // past the servers' leeway
	m.agent.Start(t)
	m.await(t, "token is expired")

	m.give(t)
	m.wantErased(t, m.Join(t))
	m.agent.AwaitMember(t, m.node)
}
