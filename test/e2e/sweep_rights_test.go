package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/target/consul"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func (c consulCluster) tokenWith(t *testing.T, rules string) string {
	policy := lab.UniqueName("operator")
	c.Call(t, http.MethodPut, "/v1/acl/policy", map[string]any{"Name": policy, "Rules": rules}, nil)
	var token struct{ SecretID string }
	c.Call(t, http.MethodPut, "/v1/acl/token",
		map[string]any{"Policies": []any{map[string]string{"Name": policy}}}, &token)
	return "CONSUL_HTTP_TOKEN=" + token.SecretID
}

func TestSweepThatCannotSeeFails(t *testing.T) {
	c, m := otherTicketServers.consul(t), otherTicketServers.consulTicket(t)
	line := m.mint(t)
	const acl, all = `acl = "write"` + "\n", `key_prefix "tokenjoin/" { policy = "write" }` + "\n"
	for name, rules := range map[string]string{
		"no key":       acl,
		"no ACLs":      all,
		"no records":   acl + `key_prefix "tokenjoin/tickets/" { policy = "write" }`,
		"all but one":  acl + all + `key_prefix "tokenjoin/records/` + m.flags[1] + `/" { policy = "deny" }`,
		"another node": acl + `key_prefix "tokenjoin/records/other/" { policy = "write" }`,
	} {
		t.Run(name, func(t *testing.T) {
			blind := m.with(c.tokenWith(t, rules))
			wantFailure(t, lab.Exec(t, blind.command("sweep", "consul", "--dry-run")), exitRefused, "CONSUL_HTTP_TOKEN")
			if state, err := blind.track(t, line).State(t.Context()); err == nil && name != "no ACLs" {
				t.Errorf("the ticket was taken for %q", state)
			}
		})
	}
	seeing := m.with(c.tokenWith(t, acl+all))
	if got := sweptStates(t, lab.Exec(t, seeing.command("sweep", "consul", "--json")))[m.flags[1]]; got != "pending" {
		t.Errorf("the ticket is %q", got)
	}

	t.Run("nomad", func(t *testing.T) {
		n, m := otherTicketServers.nomad(t), otherTicketServers.nomadToken(t)
		var token struct{ SecretID string }
		n.Call(t, http.MethodPost, "/v1/acl/token",
			map[string]any{"Type": "client", "Policies": []string{n.policy}}, &token)
		wantFailure(t, lab.Exec(t, m.with("NOMAD_TOKEN="+token.SecretID).command("sweep", "nomad")),
			exitRefused, "NOMAD_TOKEN")
	})
}

func TestConsulWaitThatCannotSeeItsNodeFails(t *testing.T) {
	t.Parallel()
	c, m := sharedConsul(t), sharedTicketServers.consulIntro(t)
	line := m.mint(t)
	m.join(t, line)
	rules := `acl = "read"
		node_prefix "" { policy = "read" }
		node "` + parseConsulTicket(t, line).Name + `" { policy = "deny" }`
	if state, err := m.with(c.tokenWith(t, rules)).track(t, line).State(t.Context()); err == nil ||
		!strings.Contains(fault.Of(err).Hint, "node_prefix") {
		t.Errorf("got %q and %v", state, err)
	}
}

func TestConsulHalfCancelledTicketIsNoTheft(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	k := c.newTicket(t)
	c.Call(t, http.MethodDelete, "/v1/kv/"+k.key("sealed"), nil, nil)
	wantNoAlarm(t, k.given(t).Join(t), exitRefused, consul.ErrUnknown)
}

func TestConsulLoginHintsCure(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	cures := map[string][][]string{"1h": {{"renew", "--force"}}, "0s": {{"leave", "default"}, {"join", "default"}}}
	for ttl, cure := range cures {
		m := c.loggedInFor(t, ttl)
		c.Call(t, http.MethodDelete, "/v1/acl/token/"+c.AgentTokens(t, m.node)[0].AccessorID, nil, nil)
		wantFailure(t, m.Status(t, "--verify"), exitRefused, "tokenjoin "+cure[0][0]+" "+cure[0][1])
		for _, step := range cure {
			if step[0] == "join" {
				m.Join(t, step[1]).Expect(t, 0)
			} else {
				tend(t, m.Machine, step[0], step[1]).Expect(t, 0)
			}
		}
		m.Status(t, "--verify").Expect(t, 0)
	}
}
