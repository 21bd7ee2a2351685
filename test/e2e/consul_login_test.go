package e2e_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// consulLogin is a machine whose platform gives it a JWT.
type consulLogin struct {
	*lab.Machine
	node, jwt string
}

// newLogin takes the rest of the config's login section.
func (c consulCluster) newLogin(t *testing.T, address, login string) consulLogin {
	t.Helper()
	m := consulLogin{Machine: lab.NewMachine(t), node: lab.UniqueName("node")}
	m.jwt = c.signer.JWT(t, m.node, time.Hour)
	m.GiveConfig(t, fmt.Sprintf(`joins:
  default:
    addresses: [%q]
    consul: {node: %s, datacenter: %s, join: [%q], ca_file: %s, gossip_key_file: %s, auto_encrypt: true, login: {%s}}
`, address, m.node, lab.ConsulDatacenter, c.Servers[0].Gossip(), c.CAFile, c.GossipKeyFile, login))
	return m
}

func (c consulCluster) wantLoggedIn(t *testing.T, m consulLogin, result lab.Result) {
	t.Helper()
	result.Expect(t, 0)
	c.wantNodeToken(t, consulTokenIn(t, m.Out), m.node)
	places := tree(t, m.Out, m.State)
	places["the output"] = fileState{content: result.Stdout + result.Stderr}
	for place, state := range places {
		if strings.Contains(state.content, m.jwt) {
			t.Errorf("%s holds the JWT", place)
		}
	}
}

func TestConsulLoginMakesAMember(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	m := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.signer))
	path := m.GiveToken(t, m.jwt)
	m.Check(t).Expect(t, 0)
	c.wantLoggedIn(t, m, m.Join(t))
	m.Join(t).Expect(t, 0)
	if tokens := c.AgentTokens(t, m.node); exists(path) || len(tokens) != 1 {
		t.Errorf("JWT present: %v, tokens: %d", exists(path), len(tokens))
	}
	wantConsulAccepts(t, m.Out)
	c.wantLastingMember(t, m.Machine, m.node)
	c.wantConfined(t, consulTokenIn(t, m.Out), m.node)
}

func TestConsulLoginLeavesThePlatformsFile(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	path := filepath.Join(lab.Dir(t), "jwt")
	m := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.signer)+", jwt_file: "+path)
	wantFailure(t, m.Join(t, briefly), exitNoToken, path)
	lab.WriteFile(t, path, m.jwt+"\n")
	for range 2 {
		c.wantLoggedIn(t, m, m.Join(t))
	}
	if tokens := c.AgentTokens(t, m.node); !exists(path) || len(tokens) != 1 {
		t.Errorf("JWT present: %v, tokens: %d", exists(path), len(tokens))
	}
}

func TestConsulLoginRefusals(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	method := c.NewAuthMethod(t, c.signer)
	for _, bad := range []struct {
		name, method string
		signer       *lab.Signer
		lifetime     time.Duration
		word         string
	}{
		{"expired", method, c.signer, -time.Hour, "expired"},
		{"forged", method, lab.NewSigner(t), time.Hour, "signature"},
		{"unknown method", "absent", c.signer, time.Hour, "absent"},
	} {
		t.Run(bad.name, func(t *testing.T) {
			m := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+bad.method)
			path := m.GiveToken(t, bad.signer.JWT(t, m.node, bad.lifetime))
			wantFailure(t, m.Join(t, "--timeout=20s"), exitRefused, bad.word)
			if !exists(path) || exists(filepath.Join(m.Out, "tokenjoin.token")) {
				t.Error("want the JWT left in place, and no credentials")
			}
		})
	}

	t.Run("JWT of another node", func(t *testing.T) {
		m, other := c.newLogin(t, c.Servers[0].HTTPS(), "method: "+method), lab.UniqueName("node")
		m.GiveToken(t, c.signer.JWT(t, other, time.Hour))
		wantFailure(t, m.Join(t), exitUsage, m.node, other)
		if tokens := c.AgentTokens(t, other); len(tokens) != 0 {
			t.Errorf("%d tokens were left", len(tokens))
		}
	})

	t.Run("wrong server", func(t *testing.T) {
		m := c.newLogin(t, lab.ServeTLS(t, newPair(t), nil), "method: "+method)
		m.GiveToken(t, m.jwt)
		wantFailure(t, m.Join(t, briefly), exitUnproven)
	})
}

func TestConsulInterruptedLoginEndsWithOneToken(t *testing.T) {
	t.Parallel()
	c := startConsul(t, 1)
	login := "method: " + c.NewAuthMethod(t, c.signer)
	var machines []consulLogin

	platformFile := filepath.Join(lab.Dir(t), "jwt")
	for _, more := range []string{"", ", jwt_file: " + platformFile} {
		proxy := lab.NewProxy(t, lab.FreeAddress(), c.Servers[0].HTTPS())
		lost := c.newLogin(t, proxy.Address, login+more)
		var dropped atomic.Bool
		proxy.DropWhen(func(now lab.Moment) bool {
			return now == lab.BeforeReply && len(c.AgentTokens(t, lost.node)) > 0 && !dropped.Swap(true)
		})
		if more == "" {
			lost.GiveToken(t, lost.jwt)
		} else {
			lab.WriteFile(t, platformFile, lost.jwt)
		}
		c.wantLoggedIn(t, lost, lost.Join(t))
		if n := len(c.AgentTokens(t, lost.node)); n != 2 {
			t.Fatalf("want the lost token and the one in use, got %d", n)
		}
		machines = append(machines, lost)
	}

	for step, killed := 1, true; killed; step++ {
		m := c.newLogin(t, c.Servers[0].HTTPS(), login)
		m.GiveToken(t, m.jwt)
		killed = lab.Trace{KillAfter: step}.Run(t, m.JoinCommand()).Killed
		c.wantLoggedIn(t, m, m.Join(t))
		machines = append(machines, m)
	}

	leader := c.Leader(t)
	interrupted := c.newLogin(t, leader.HTTPS(), login)
	interrupted.GiveToken(t, interrupted.jwt)
	leader.Stop()
	run := lab.Start(t, interrupted.JoinCommand())
	awaitProgress(t, run)
	leader.Start(t)
	c.wantLoggedIn(t, interrupted, run.Wait(t))
	machines = append(machines, interrupted)

	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	for _, m := range machines {
		c.wantNodeToken(t, consulTokenIn(t, m.Out), m.node)
		if n := len(c.AgentTokens(t, m.node)); n != 1 {
			t.Errorf("%s has %d tokens after the sweep", m.node, n)
		}
	}
}

func TestConsulSweepSparesTheLoginsOfCopiedMachines(t *testing.T) {
	t.Parallel()
	c := startConsul(t, 1)
	jwtFile := filepath.Join(lab.Dir(t), "jwt")
	image := lab.NewMachine(t)
	image.GiveConfig(t, fmt.Sprintf("joins: {default: {addresses: [%q], consul: {datacenter: %s, ca_file: %s, login: {method: %s, jwt_file: %s}}}}",
		c.Servers[0].HTTPS(), lab.ConsulDatacenter, c.CAFile, c.NewAuthMethod(t, c.signer), jwtFile))
	login := func(m *lab.Machine, node string, lifetime time.Duration) lab.Result {
		lab.WriteFile(t, jwtFile, c.signer.JWT(t, node, lifetime))
		return lab.Exec(t, withFileAt("/etc/machine-id", lab.WriteFile(t, filepath.Join(m.Dir, "id"), node), m.JoinCommand()))
	}
	login(image, "image", -time.Hour).Expect(t, exitRefused)

	copies := map[string]*lab.Machine{"prompt": lab.NewMachine(t), "slow": lab.NewMachine(t)}
	for node, m := range copies {
		lab.Exec(t, exec.Command("cp", "-a", image.State, m.State)).Expect(t, 0)
		m.Flags = image.Flags
		if node == "slow" {
			login(m, node, -time.Hour).Expect(t, exitRefused)
		}
		login(m, node, time.Hour).Expect(t, 0)
	}
	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	for node, m := range copies {
		c.wantNodeToken(t, consulTokenIn(t, m.Out), node)
	}
}
