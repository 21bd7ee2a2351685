//go:build lab

package consul_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulTicketMakesAMember(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	if !strings.HasPrefix(k.Line, "tj1.consul.") || len(k.Line) > 512 {
		t.Errorf("want one short ticket, got %d characters", len(k.Line))
	}
	a := k.Given(t)
	a.WantJoined(t, a.Join(t))
	c.WantLastingMember(t, a.Machine, k.Node)
	c.WantConfined(t, e2e.ConsulTokenIn(t, a.Out), k.Node)

	c.Call(t, http.MethodDelete, "/v1/acl/token/"+c.AgentTokens(t, k.Node)[0].AccessorID, nil, nil)
	e2e.WantFailure(t, a.Status(t, "--verify"), e2e.ExitRefused)
}

// It is not parallel, because it takes all the processors that there are.
func TestConsulRaceHasOneWinner(t *testing.T) {
	machines, rounds := lab.Size(32, 64), lab.Size(4, 50)
	c := e2e.SharedConsul(t)
	for round := range rounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			k := c.NewTicket(t)
			var (
				attempts []e2e.Attempt
				runs     []*lab.Process
			)
			for range machines {
				attempts = append(attempts, k.Given(t))
			}
			for i, a := range attempts {
				runs = append(runs, lab.Start(t, a.JoinCommand("--address", c.Servers[i%len(c.Servers)].HTTPS())))
			}
			winners := 0
			for i, run := range runs {
				if result := run.Wait(t); result.Exit == 0 {
					winners++
					attempts[i].WantJoined(t, result)
				} else if e2e.WantFailure(t, result,
					e2e.ExitRefused); e2e.Exists(filepath.Join(attempts[i].Out, "tokenjoin.token")) {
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
	c := e2e.SharedConsul(t)
	k, other := c.NewTicket(t), c.NewTicket(t)
	for _, request := range [][2]string{
		{http.MethodGet, "/v1/kv/" + other.Key("sealed")},
		{http.MethodGet, "/v1/kv/tokenjoin/records/" + k.Node + "/" + k.ID},
		{http.MethodDelete, "/v1/kv/tokenjoin/records/" + k.Node + "/" + k.ID},
		{http.MethodPut, "/v1/kv/anything"},
		{http.MethodGet, "/v1/acl/token/" + c.AgentTokens(t, k.Node)[0].AccessorID},
		{http.MethodGet, "/v1/operator/keyring"},
	} {
		if reply := c.CallAs(t, k.ACLSecret, request[0], request[1], nil); reply.Status == http.StatusOK {
			t.Errorf("the ticket may %s %s", request[0], request[1])
		}
	}

	var stored []struct{ Value []byte }
	c.Call(t, http.MethodGet, "/v1/kv/tokenjoin/?recurse", nil, &stored)
	a := k.Given(t)
	a.WantJoined(t, a.Join(t))
	for _, entry := range stored {
		for _, secret := range append(k.Secrets(), c.GossipKey, e2e.ConsulTokenIn(t, a.Out)) {
			if strings.Contains(string(entry.Value), secret) {
				t.Fatal("the KV store held a secret in the clear")
			}
		}
	}
}

func TestConsulSpentTicketYieldsNothing(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	sealed := "/v1/kv/" + k.Key("sealed")
	if reply := c.CallAs(t, k.ACLSecret, http.MethodGet, sealed, nil); reply.Status != http.StatusOK {
		t.Fatalf("before the join, the ticket's own entry gave HTTP %d", reply.Status)
	}
	a := k.Given(t)
	a.WantJoined(t, a.Join(t))

	for _, query := range []string{"", "?stale", "?consistent"} {
		lab.Eventually(t, func() error {
			if c.CallAs(t, k.ACLSecret, http.MethodGet, sealed+query, nil).Status == http.StatusOK {
				return fmt.Errorf("GET %s%s still answers", sealed, query)
			}
			return nil
		})
	}
	// The holder may write under the entry, so it can take the claim away. That must not bring anything back.
	c.CallAs(t, k.ACLSecret, http.MethodDelete, "/v1/kv/"+k.Key("claim"), nil)
	late := k.Given(t)
	e2e.WantFailure(t, late.Join(t), e2e.ExitRefused)
	if e2e.Exists(filepath.Join(late.Out, "tokenjoin.token")) {
		t.Error("a second machine has credentials")
	}
	c.WantNodeToken(t, e2e.ConsulTokenIn(t, a.Out), k.Node)
}

func TestConsulNewTicketReplacesTheCredentials(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	a := k.Given(t)
	a.WantJoined(t, a.Join(t))
	old := e2e.ConsulTokenIn(t, a.Out)

	a.GiveToken(t, c.Mint(t, k.Node))
	a.Join(t).Expect(t, 0)
	fresh := e2e.ConsulTokenIn(t, a.Out)
	c.WantNodeToken(t, fresh, k.Node)
	if fresh == old {
		t.Error("the token was not replaced")
	}

	lab.Must(t, os.RemoveAll(a.Out))
	a.Join(t).Expect(t, 0)
	if e2e.ConsulTokenIn(t, a.Out) != fresh {
		t.Error("lost files were not restored")
	}
}
