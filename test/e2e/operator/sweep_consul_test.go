//go:build lab

package operator_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A node has joined, and has a second ticket. If that were taken for spent, the node's token would be an orphan.
func TestSweepConsulNeverMistakesATicketForSpent(t *testing.T) {
	c := otherTicketServers.Consul(t)
	m := otherTicketServers.ConsulTicket(t)
	guest, _ := e2e.MachineHolding(t, m.RunMint(t))
	guest.Join(t).Expect(t, 0)
	lab.Exec(t, m.Command("sweep", "consul")).Expect(t, 0)
	line := m.RunMint(t)

	t.Run("without the right to read its entry", func(t *testing.T) {
		policy := lab.UniqueName("operator")
		c.Call(t, http.MethodPut, "/v1/acl/policy", map[string]any{"Name": policy, "Rules": `
			acl = "write"
			key_prefix "tokenjoin/records/" { policy = "write" }`}, nil)
		var token struct{ SecretID string }
		c.Call(t, http.MethodPut, "/v1/acl/token", map[string]any{"Policies": []any{map[string]string{"Name": policy}}},
			&token)
		before, halfBlind := c.Objects(t), m.With("CONSUL_HTTP_TOKEN="+token.SecretID)
		e2e.WantFailure(t, lab.Exec(t, halfBlind.Command("sweep", "consul")), e2e.ExitRefused, "key_prefix")
		if state, err := halfBlind.Track(t, line).
			State(t.Context()); err == nil || !slices.Equal(c.Objects(t), before) {
			t.Errorf("the ticket is %q, and %v became %v", state, before, c.Objects(t))
		}
	})

	t.Run("when it is cancelled between two reads", func(t *testing.T) {
		var once sync.Once
		var state operator.State
		tracker := m.Track(t, line)
		front := "https://" + c.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.HasPrefix(r.URL.Path, "/v1/kv/tokenjoin/tickets/") {
				once.Do(func() { state, _ = tracker.Cancel(r.Context()) })
			}
			return false
		})
		through := m.With("CONSUL_HTTP_ADDR="+front, "CONSUL_TLS_SERVER_NAME=server."+lab.ConsulDatacenter+".consul")
		lab.Exec(t, through.Command("sweep", "consul")).Expect(t, 0)
		if once.Do(func() {}); state != operator.Expired {
			t.Fatalf("the cancel gave %q", state)
		}
		guest.Status(t, "--verify").Expect(t, 0)
	})
}
