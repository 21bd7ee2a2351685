//go:build lab

package consul_test

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Consul's shortest lifetime for a token is a minute. These tests mint before they go parallel, so that the
// minute passes while other tests run.

func TestConsulTicketExpiresAndIsSwept(t *testing.T) {
	c := e2e.StartConsul(t, 1)
	expiring, redeemed, fresh := c.NewTicket(t, "--ttl=1m"), c.NewTicket(t, "--ttl=1m"), c.NewTicket(t, "--ttl=1h")
	joined := redeemed.Given(t)
	joined.WantJoined(t, joined.Join(t))
	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	if !expiring.Live(t) {
		t.Fatal("a ticket was swept before it expired")
	}
	t.Parallel()

	time.Sleep(time.Until(expiring.Parsed.Expires))
	lab.Eventually(t, func() error {
		if status := c.CallAs(t, expiring.ACLSecret, http.MethodGet, "/v1/acl/token/self",
			nil).Status; status != http.StatusForbidden {
			return fmt.Errorf("the ticket's token gives HTTP %d", status)
		}
		return nil
	})
	late := expiring.Given(t)
	e2e.WantFailure(t, late.Join(t), e2e.ExitRefused, "expired", "mint")
	if !late.Present() {
		t.Error("the refused ticket was erased")
	}

	left := func(k e2e.ConsulTicket) (parts []string) {
		parts = slices.Concat(c.Keys(t, k.Key("")), c.Keys(t, "tokenjoin/records/"+k.Node+"/"))
		if policy := "tokenjoin-ticket-" + k.ID; slices.Contains(c.Policies(t), policy) {
			parts = append(parts, policy)
		}
		return parts
	}
	before := left(expiring)
	plan, states := lab.Exec(t, c.Tokenjoin("sweep", "--dry-run", "--json")).Expect(t, 0), map[string]string{}
	for _, join := range e2e.ParseReport(t, plan).Joins {
		states[join.Name] = join.State
	}
	if want := map[string]string{expiring.Node: "expired", redeemed.Node: "joined",
		fresh.Node: "pending"}; !maps.Equal(states, want) {
		t.Errorf("want %v from %v", want, plan)
	}
	if !slices.Equal(left(expiring), before) || len(before) < 3 || len(c.AgentTokens(t, expiring.Node)) != 1 {
		t.Fatalf("the dry run left %v of %v", left(expiring), before)
	}

	for range 2 {
		lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
		if parts, tokens := left(expiring), c.AgentTokens(t, expiring.Node); len(parts)+len(tokens) > 0 {
			t.Errorf("the sweep left %v and %v", parts, tokens)
		}
	}
	if parts := left(redeemed); len(parts) != 1 || filepath.Dir(parts[0]) != "tokenjoin/records/"+redeemed.Node {
		t.Errorf("want only the record of the spent ticket, got %v", parts)
	}
	joined.Status(t, "--verify").Expect(t, 0)
	a := fresh.Given(t)
	a.WantJoined(t, a.Join(t))
}
