package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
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
