//go:build lab

package operator_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestListAndRevokeNomadTokens(t *testing.T) {
	n := otherTicketServers.Nomad(t)
	admin := desk{"nomad", n.Env()}
	admin.run(t, 0, "sweep")
	mint := func(flags ...string) string { return n.Mint(t, append([]string{"--policy", n.Policy}, flags...)...) }
	join := func(flags ...string) *lab.Machine {
		m, _ := e2e.MachineHolding(t, mint(flags...))
		m.Join(t).Expect(t, 0)
		return m
	}
	var weak struct{ SecretID string }
	n.Call(t, http.MethodPost, "/v1/acl/token", map[string]any{
		"Name": "by-hand", "Type": "client", "Policies": []string{n.NewPolicy(t, `node { policy = "write" }`)},
	}, &weak)
	before := n.Objects(t)

	swept, unnamed := join("--name=thrice"), []*lab.Machine{join(), join()}
	admin.run(t, 0, "sweep")
	unswept, unspent := join("--name=thrice", "--token-ttl=1h"), mint("--name=thrice")
	join("--name=deleted")
	n.CallAs(t, n.Management, http.MethodDelete, "/v1/acl/token/"+n.Tokens(t, "tokenjoin deleted")[0].AccessorID, nil)
	n.Age(t, mint("--name=late"))
	leaver := join("--name=leaver")

	minted := n.Objects(t)
	rows := admin.await(t, "thrice", "joined ticket", "joined ticket", "pending ticket")
	for i, row := range rows {
		wantSame(t, "the policies", row.Rights.Policies, []string{n.Policy})
		if row.Accessor == "" || row.Expires.IsZero() != (i == 0) {
			t.Errorf("row %d is %+v", i, row)
		}
	}
	admin.await(t, "deleted", "revoked ticket?")
	admin.await(t, "late", "expired ticket?")
	admin.await(t, "by-hand")
	for _, name := range []string{"by-hand", "thric", "machine"} {
		admin.run(t, e2e.ExitUsage, "revoke", name)
	}
	admin.with("NOMAD_TOKEN="+weak.SecretID).run(t, e2e.ExitRefused, "list")
	admin.with("NOMAD_TOKEN="+weak.SecretID).run(t, e2e.ExitRefused, "revoke", "thrice")
	plan := admin.run(t, 0, "revoke", "thrice", "--dry-run")
	wantSame(t, "after reading", n.Objects(t), minted)

	wantSame(t, "the actions", admin.run(t, 0, "revoke", "thrice").Actions, plan.Actions)
	late, _ := e2e.MachineHolding(t, unspent)
	late.Join(t).Expect(t, e2e.ExitRefused)
	for _, m := range []*lab.Machine{swept, unswept} {
		m.Status(t, "--verify").Expect(t, e2e.ExitRefused)
	}
	for _, m := range unnamed {
		m.Status(t, "--verify").Expect(t, 0)
		admin.run(t, 0, "revoke", admin.leave(t, m))
	}
	for _, name := range []string{"deleted", "late", admin.leave(t, leaver)} {
		admin.with("NOMAD_TLS_SERVER_NAME="+lab.NomadServerName).revokeByFits(t, n.Front, "NOMAD_ADDR", name)
	}
	wantSame(t, "after revoking", n.Objects(t), before)
}

func TestListRevokeAndSweepNomadClients(t *testing.T) {
	t.Parallel()
	n := e2e.StartNomadCluster(t, lab.NomadOptions{Extra: `server {
		min_heartbeat_ttl = "1s"
		heartbeat_grace   = "3s"
	}`})
	admin := desk{"nomad", n.Env()}
	// Two machines use one introduction. A third is an agent whose config does not say that tokenjoin joined it.
	first, second, unmarked := n.NewWorker(t, ""), n.NewWorker(t, ""), n.NewWorker(t, "")
	line := n.Mint(t, "--node", first.Node)
	firstID := first.JoinWith(t, line)
	second.Node = first.Node
	second.GiveToken(t, line)
	run := lab.Start(t, second.JoinCommand())
	second.StartAgentFor(t, run, e2e.ParseNomadTicket(t, line).Secret.Reveal())
	run.Wait(t).Expect(t, 0)
	unmarked.JoinWith(t, n.Mint(t, "--node", unmarked.Node))
	unmarked.Agent.Stop()
	dropIn := unmarked.Out + "/tokenjoin.json"
	lab.WriteFile(t, dropIn, strings.Replace(lab.ReadFile(t, dropIn), `"tokenjoin": "true"`, `"other": "true"`, 1))
	unmarked.Agent.Start(t)
	admin.await(t, unmarked.Node, "joined unknown")
	rows := admin.await(t, first.Node, "joined introduction", "joined introduction")
	if rows[0].Accessor != firstID || len(rows[1].Copies) != 1 || !strings.Contains(rows[1].Copies[0], firstID) {
		t.Errorf("two nodes of one name are %+v", rows)
	}

	first.Agent.Stop()
	unmarked.Agent.Stop()
	admin.await(t, unmarked.Node, "joined unknown?")
	admin.awaitTrusted(t, []string{first.Node}, "--dead-for=1h")
	admin.awaitTrusted(t, nil, "--dead-for=1s", "--dry-run")
	admin.await(t, first.Node, "joined introduction?", "joined introduction")
	admin.run(t, 0, "sweep", "--dead-for=1s")
	first.Status(t, "--verify").Expect(t, e2e.ExitRefused)
	admin.await(t, first.Node, "joined introduction")
	admin.await(t, unmarked.Node, "joined unknown?")
	admin.run(t, 0, "revoke", admin.leave(t, unmarked.Machine))
	admin.await(t, unmarked.Node)

	// Nomad lets an agent that is running register again, as the notes say.
	if done := admin.run(t, 0, "revoke", second.Node); len(done.Actions) != 1 || len(done.Notes) != 3 {
		t.Errorf("got %+v", done)
	}
	admin.await(t, second.Node, "joined introduction")
	second.Agent.Stop()
	admin.run(t, 0, "revoke", second.Node)
	second.Status(t, "--verify").Expect(t, e2e.ExitRefused)
	if nodes := n.Nodes(t, second.Node); len(nodes) > 0 {
		t.Errorf("%v is left", nodes)
	}
}
