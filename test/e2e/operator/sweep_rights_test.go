//go:build lab

package operator_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/consul"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestSweepThatCannotSeeFails(t *testing.T) {
	c, m := otherTicketServers.Consul(t), otherTicketServers.ConsulTicket(t)
	line := m.RunMint(t)
	const acl, all = `acl = "write"` + "\n", `key_prefix "tokenjoin/" { policy = "write" }` + "\n"
	for name, rules := range map[string]string{
		"no key":       acl,
		"no ACLs":      all,
		"no records":   acl + `key_prefix "tokenjoin/tickets/" { policy = "write" }`,
		"all but one":  acl + all + `key_prefix "tokenjoin/records/` + m.Flags[1] + `/" { policy = "deny" }`,
		"another node": acl + `key_prefix "tokenjoin/records/other/" { policy = "write" }`,
	} {
		t.Run(name, func(t *testing.T) {
			blind := m.With(c.TokenWith(t, rules))
			e2e.WantFailure(t, lab.Exec(t, blind.Command("sweep", "consul", "--dry-run")), e2e.ExitRefused,
				"CONSUL_HTTP_TOKEN")
			if state, err := blind.Track(t, line).State(t.Context()); err == nil && name != "no ACLs" {
				t.Errorf("the ticket was taken for %q", state)
			}
		})
	}
	seeing := m.With(c.TokenWith(t, acl+all))
	if got := sweptStates(t, lab.Exec(t, seeing.Command("sweep", "consul", "--json")))[m.Flags[1]]; got != "pending" {
		t.Errorf("the ticket is %q", got)
	}

	t.Run("nomad", func(t *testing.T) {
		n, m := otherTicketServers.Nomad(t), otherTicketServers.NomadToken(t)
		var token struct{ SecretID string }
		n.Call(t, http.MethodPost, "/v1/acl/token",
			map[string]any{"Type": "client", "Policies": []string{n.Policy}}, &token)
		e2e.WantFailure(t, lab.Exec(t, m.With("NOMAD_TOKEN="+token.SecretID).Command("sweep", "nomad")),
			e2e.ExitRefused, "NOMAD_TOKEN")
	})
}

func TestConsulWaitThatCannotSeeItsNodeFails(t *testing.T) {
	t.Parallel()
	c, m := e2e.SharedConsul(t), e2e.SharedTicketServers.ConsulIntro(t)
	line := m.RunMint(t)
	m.Join(t, line)
	rules := `acl = "read"
		node_prefix "" { policy = "read" }
		node "` + e2e.ParseConsulTicket(t, line).Name + `" { policy = "deny" }`
	if state, err := m.With(c.TokenWith(t, rules)).Track(t, line).State(t.Context()); err == nil ||
		!strings.Contains(fault.Of(err).Hint, "node_prefix") {
		t.Errorf("got %q and %v", state, err)
	}
}

func TestConsulHalfCancelledTicketIsNoTheft(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	c.Call(t, http.MethodDelete, "/v1/kv/"+k.Key("sealed"), nil, nil)
	wantNoAlarm(t, k.Given(t).Join(t), e2e.ExitRefused, consul.ErrUnknown)
}

func TestConsulLoginHintsCure(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	for _, ttl := range []string{"1h", "0s"} {
		m := c.LoggedInFor(t, ttl)
		c.Call(t, http.MethodDelete, "/v1/acl/token/"+c.AgentTokens(t, m.Node)[0].AccessorID, nil, nil)
		e2e.WantFailure(t, m.Status(t, "--verify"), e2e.ExitRefused, "tokenjoin renew --force")
		e2e.Tend(t, m.Machine, "renew", "--force").Expect(t, 0)
		m.Status(t, "--verify").Expect(t, 0)
	}
}
