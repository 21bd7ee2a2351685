package e2e_test

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Consul's shortest lifetime for a token is a minute. These tests mint before they go parallel, so that the
// minute passes while other tests run.

func TestConsulTicketExpiresAndIsSwept(t *testing.T) {
	c := startConsul(t, 1)
	expiring, redeemed, fresh := c.newTicket(t, "--ttl=1m"), c.newTicket(t, "--ttl=1m"), c.newTicket(t, "--ttl=1h")
	joined := redeemed.given(t)
	joined.wantJoined(t, joined.Join(t))
	lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
	if !expiring.live(t) {
		t.Fatal("a ticket was swept before it expired")
	}
	t.Parallel()

	time.Sleep(time.Until(expiring.parsed.Expires))
	lab.Eventually(t, func() error {
		if status := c.CallAs(t, expiring.aclSecret, http.MethodGet, "/v1/acl/token/self", nil).Status; status != http.StatusForbidden {
			return fmt.Errorf("the ticket's token gives HTTP %d", status)
		}
		return nil
	})
	late := expiring.given(t)
	wantFailure(t, late.Join(t), exitRefused, "expired", "mint")
	if !late.present() {
		t.Error("the refused ticket was erased")
	}

	left := func(k consulTicket) (parts []string) {
		parts = slices.Concat(c.Keys(t, k.key("")), c.Keys(t, "tokenjoin/records/"+k.node+"/"))
		if policy := "tokenjoin-ticket-" + k.id; slices.Contains(c.Policies(t), policy) {
			parts = append(parts, policy)
		}
		return parts
	}
	before := left(expiring)
	plan, states := lab.Exec(t, c.Tokenjoin("sweep", "--dry-run", "--json")).Expect(t, 0), map[string]string{}
	for _, join := range parseReport(t, plan).Joins {
		states[join.Name] = join.State
	}
	if want := map[string]string{expiring.node: "expired", redeemed.node: "joined", fresh.node: "pending"}; !maps.Equal(states, want) {
		t.Errorf("want %v from %v", want, plan)
	}
	if !slices.Equal(left(expiring), before) || len(before) < 3 || len(c.AgentTokens(t, expiring.node)) != 1 {
		t.Fatalf("the dry run left %v of %v", left(expiring), before)
	}

	for range 2 {
		lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
		if parts, tokens := left(expiring), c.AgentTokens(t, expiring.node); len(parts)+len(tokens) > 0 {
			t.Errorf("the sweep left %v and %v", parts, tokens)
		}
	}
	if parts := left(redeemed); len(parts) != 1 || filepath.Dir(parts[0]) != "tokenjoin/records/"+redeemed.node {
		t.Errorf("want only the record of the spent ticket, got %v", parts)
	}
	joined.Status(t, "--verify").Expect(t, 0)
	a := fresh.given(t)
	a.wantJoined(t, a.Join(t))
}
