//go:build lab

package consul_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulLeaderFailures(t *testing.T) {
	t.Parallel()
	c := e2e.StartConsul(t, 3)

	t.Run("leader stopped once the claim is in", func(t *testing.T) {
		leader := c.Leader(t)
		proxy := lab.NewProxy(t, lab.FreeAddress(), leader.HTTPS())
		k := c.NewTicket(t, "--address", proxy.Address)
		var once sync.Once
		proxy.DropWhen(func(now lab.Moment) (stopped bool) {
			if now == lab.BeforeReply && !k.Live(t) {
				once.Do(func() { leader.Stop(); stopped = true })
			}
			return stopped
		})
		a := k.Given(t)
		e2e.WantFailure(t, a.Join(t, "--timeout=3s"), e2e.ExitUnreached)
		survivor := c.Servers[(slices.Index(c.Servers, leader)+1)%len(c.Servers)]
		a.WantJoined(t, a.Join(t, "--address", survivor.HTTPS()))
		leader.Start(e2e.Lasting{T: t})
		c.AwaitReady(t)
	})

	t.Run("leader stopped amid many joins", func(t *testing.T) {
		var attempts []e2e.Attempt
		for range 12 {
			attempts = append(attempts, c.NewTicket(t).Given(t))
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
			attempts[i].WantJoined(t, run.Wait(t))
		}
		leader.Start(e2e.Lasting{T: t})
		c.AwaitReady(t)
	})

	t.Run("leader stopped before the agent asks for its config", func(t *testing.T) {
		m, leader := c.NewAutoConfigured(t), c.Leader(t)
		m.Join(t, e2e.Briefly).Expect(t, e2e.ExitUnreached)
		leader.Stop()
		m.WantErased(t, m.JoinAndStartAgent(t))
		if tokens := c.AgentTokens(t, m.Node); len(tokens) != 1 {
			t.Errorf("the node has %d tokens", len(tokens))
		}
		leader.Start(e2e.Lasting{T: t})
		c.AwaitReady(t)
	})

	t.Run("no leader", func(t *testing.T) {
		a := c.NewTicket(t).Given(t)
		c.Servers[1].Stop()
		c.Servers[2].Stop()
		lab.Eventually(t, func() error {
			if leader := c.CallAs(t, "", http.MethodGet, "/v1/status/leader", nil).Body; strings.Contains(leader, ":") {
				return fmt.Errorf("the leader is %s", leader)
			}
			return nil
		})
		// A server holds a request for seven seconds before it says that it has no leader.
		e2e.WantFailure(t, a.Join(t, "--timeout=10s"), e2e.ExitUnreached, "leader")

		run := lab.Start(t, a.JoinCommand())
		e2e.AwaitProgress(t, run)
		c.Servers[1].Start(t)
		a.WantJoined(t, run.Wait(t))
	})
}
