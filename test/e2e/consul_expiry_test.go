package e2e_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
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
	if plan := lab.Exec(t, c.Tokenjoin("sweep", "--dry-run", "--json")).Expect(t, 0); !strings.Contains(plan.Stdout, `"`+expiring.node+`"`) ||
		strings.Contains(plan.Stdout, `"`+fresh.node+`"`) {
		t.Errorf("want the expired ticket and not the fresh one from %v", plan)
	}
	if !slices.Equal(left(expiring), before) || len(before) < 3 || len(c.AgentTokens(t, expiring.node)) != 1 {
		t.Fatalf("the dry run left %v of %v", left(expiring), before)
	}

	for range 2 {
		lab.Exec(t, c.Tokenjoin("sweep")).Expect(t, 0)
		if parts, tokens := slices.Concat(left(expiring), left(redeemed)), c.AgentTokens(t, expiring.node); len(parts)+len(tokens) > 0 {
			t.Errorf("the sweep left %v and %v", parts, tokens)
		}
	}
	joined.Status(t, "--verify").Expect(t, 0)
	a := fresh.given(t)
	a.wantJoined(t, a.Join(t))
}
