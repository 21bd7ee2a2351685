//go:build lab

package nomad_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestNomadMintRefusesBadInput(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	stranger := lab.WriteFile(t, filepath.Join(lab.Dir(t), "ca.pem"),
		lab.NewKeyPair(t, time.Now().Add(-time.Hour)).Certificate)
	token, node := []string{"--policy", n.Policy, "--name", "refused"}, []string{"--node", "refused"}
	for _, c := range []struct {
		name, env string
		args      []string
		exit      int
		word      string
	}{
		{"nothing asked for", "", nil, e2e.ExitUsage, "--policy"},
		{"both asked for", "", append(node, token...), e2e.ExitUsage, "one thing"},
		{"unknown policy", "", append(token, "--policy", "mistyped"), e2e.ExitUsage, "mistyped"},
		{"a ttl that Nomad ignores", "", append(token, "--ttl", "1m"), e2e.ExitUsage, "10 minutes"},
		{"a token's flag for a node", "", append(node, "--token-ttl", "1h"), e2e.ExitUsage, "--token-ttl"},
		{"token ttl over the limit", "", append(token, "--token-ttl", "9000h"), e2e.ExitRefused, "expiration"},
		{"no rights for a token", "NOMAD_TOKEN=", token, e2e.ExitRefused, "NOMAD_TOKEN"},
		{"no rights for a node", "NOMAD_TOKEN=", node, e2e.ExitRefused, "NOMAD_TOKEN"},
		{"wrong CA", "NOMAD_CACERT=" + stranger, token, e2e.ExitUnproven, "NOMAD_CACERT"},
		{"wrong region", "NOMAD_REGION=south", token, e2e.ExitUsage, "south"},
	} {
		t.Run(c.name, func(t *testing.T) {
			mint := n.Tokenjoin(append([]string{"mint", "nomad", "--timeout=10s"}, c.args...)...)
			if c.env != "" {
				mint.Env = append(mint.Env, c.env)
			}
			result := lab.Exec(t, mint)
			e2e.WantFailure(t, result, c.exit, c.word)
			if left := n.Tokens(t, "tokenjoin refused"); result.Stdout != "" || len(left) != 0 {
				t.Errorf("want no ticket and no token, got %v and %v", left, result)
			}
		})
	}
	capped := lab.Exec(t, n.Tokenjoin("mint", "nomad", "--node", "capped", "--ttl", "2h")).Expect(t, 0)
	if !strings.Contains(capped.Stderr, "only 30m") {
		t.Errorf("want a warning from %v", capped)
	}
}

func TestNomadMistakesLeaveTheTokenUnspent(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	stranger := lab.WriteFile(t, filepath.Join(lab.Dir(t), "ca.pem"),
		lab.NewKeyPair(t, time.Now().Add(-time.Hour)).Certificate)
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy))
	m.GiveConfig(t, fmt.Sprintf("joins: {default: {nomad: {ca_file: %q}}}", stranger))
	e2e.WantFailure(t, m.Join(t), e2e.ExitUnproven, n.Servers[0].HTTPS())
	m.GiveConfig(t, "joins: {default: {nomad: {region: south}}}")
	e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, "wrong region")
	m.GiveConfig(t, "joins: {default: {nomad: {region: "+lab.NomadRegion+"}}}")
	m.Join(t).Expect(t, 0)

	for _, c := range []struct {
		name, option, own string
		exit              int
		word              string
	}{
		{"wrong CA", "ca_file: " + stranger, "", e2e.ExitUnproven, n.Servers[0].HTTPS()},
		{"wrong node", "node: other", "", e2e.ExitUsage, "wrong node"},
		{"wrong region", "region: south", "", e2e.ExitUsage, "wrong region"},
		{"wrong node in the agent's file", "", `name = "other"`, e2e.ExitUsage, "own.hcl"},
		{"wrong region in the agent's file", "", `region = "south"`, e2e.ExitUsage, "own.hcl"},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := n.NewWorker(t, c.option)
			file := w.GiveToken(t, n.Mint(t, "--node", w.Node))
			lab.WriteFile(t, filepath.Join(w.Out, "own.hcl"), c.own)
			e2e.WantFailure(t, w.Join(t, "--timeout=5s"), c.exit, c.word)
			if !e2e.Exists(file) || e2e.Exists(w.Intro()) || len(e2e.Tree(t, w.Out)) != 2 {
				t.Error("want the token in place and nothing written")
			}
		})
	}
}

func TestNomadExpiredTokens(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	// The first waits for an agent that never starts, and the second comes too late.
	waiting, late := n.NewWorker(t, ""), n.NewWorker(t, "")
	late.GiveToken(t, n.Mint(t, "--node", late.Node, "--ttl", "1s"))
	m, file := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--token-ttl", "1s"))
	waiting.GiveToken(t, n.Mint(t, "--node", waiting.Node, "--ttl", "4s"))

	e2e.WantFailure(t, waiting.Join(t), e2e.ExitRefused, "expired")
	e2e.WantFailure(t, late.Join(t), e2e.ExitRefused, "expired")
	// Nomad hands the expired token out the first time, and refuses the second.
	for range 2 {
		e2e.WantFailure(t, m.Join(t), e2e.ExitRefused, "the token has expired")
	}
	if !e2e.Exists(file) || e2e.Exists(late.Intro()) || e2e.Exists(filepath.Join(m.Out, "tokenjoin.token")) {
		t.Error("want the token in place and nothing written")
	}
	waiting.JoinWith(t, n.Mint(t, "--node", waiting.Node))
}

func TestNomadVariablesOnTheGuestAreIgnored(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	var strayed atomic.Int32
	decoy := n.Front(t, func(http.ResponseWriter, *http.Request) bool { return strayed.Add(1) > 0 })
	front := n.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("X-Nomad-Token") == n.Management || r.Header.Get("Authorization") != "" ||
			strings.Contains(r.URL.RawQuery, "south") {
			strayed.Add(1)
		}
		return false
	})
	env := []string{
		"NOMAD_ADDR=https://" + decoy, "NOMAD_TOKEN=" + n.Management, "NOMAD_REGION=south", "NOMAD_NAMESPACE=south",
		"NOMAD_SKIP_VERIFY=true", "NOMAD_CACERT=/missing", "NOMAD_TLS_SERVER_NAME=other", "NOMAD_HTTP_AUTH=a:b",
	}
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--address", front))
	m.Env = env
	e2e.WantNomadSecretNowhere(t, n.Management, m.Dir, m.Join(t).Expect(t, 0))

	stranger := lab.ServeTLS(t, lab.NewKeyPair(t, time.Now().Add(-time.Hour)),
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayed.Add(1) }))
	m, _ = e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--address", stranger))
	m.Env = env
	e2e.WantFailure(t, m.Join(t), e2e.ExitUnproven, stranger)
	if strayed.Load() != 0 {
		t.Errorf("%d requests followed the variables", strayed.Load())
	}
}

func TestNomadWithoutACLs(t *testing.T) {
	t.Parallel()
	n := e2e.NomadCluster{Nomad: lab.StartNomad(t, lab.NomadOptions{NoACLs: true})}
	e2e.WantFailure(t, lab.Exec(t, n.Tokenjoin("mint", "nomad", "--policy", "any")), e2e.ExitRefused,
		"ACLs are not enabled")
	m, _ := e2e.MachineHolding(t, "00000000-0000-4000-8000-000000000001")
	m.GiveConfig(t, n.BareConfig(""))
	e2e.WantFailure(t, m.Join(t), e2e.ExitRefused, "ACLs are not enabled")

	w := n.NewWorker(t, "")
	w.JoinWith(t, n.Mint(t, "--node", w.Node))
	w.Status(t, "--verify").Expect(t, 0)
}

func TestNomadWithoutALeader(t *testing.T) {
	t.Parallel()
	n := e2e.StartNomadCluster(t, lab.NomadOptions{Servers: 3})
	m, file := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy))
	n.Servers[1].Stop()
	n.Servers[2].Stop()
	lab.Eventually(t, func() error {
		if reply := n.CallAs(t, "", http.MethodGet, "/v1/status/leader?stale", nil); strings.Contains(reply.Body,
			":4647") {
			return fmt.Errorf("the leader is still %s", reply.Body)
		}
		return nil
	})
	e2e.WantFailure(t, m.Join(t, "--timeout=2s"), e2e.ExitUnreached, "no leader", "majority")
	e2e.WantFailure(t, lab.Exec(t, n.Tokenjoin("mint", "nomad", "--policy", n.Policy, "--timeout=2s")),
		e2e.ExitUnreached, "no leader")
	if !e2e.Exists(file) {
		t.Fatal("the token is gone")
	}
	run := lab.Start(t, m.JoinCommand())
	e2e.AwaitProgress(t, run)
	n.Servers[1].Start(t)
	run.Wait(t).Expect(t, 0)
	m.Status(t, "--verify").Expect(t, 0)
}

// A follower hears of a new token some tens of milliseconds after the leader has answered.
func TestNomadMintWithATokenThatTheServerHasYetToHearOf(t *testing.T) {
	t.Parallel()
	n := e2e.StartNomadCluster(t, lab.NomadOptions{Servers: 3})
	mintAs := func(request map[string]any, server *lab.NomadServer) lab.Result {
		var token struct{ SecretID string }
		n.Call(t, http.MethodPost, "/v1/acl/token", request, &token)
		mint := n.Tokenjoin("mint", "nomad", "--policy", n.Policy)
		mint.Env = append(mint.Env, "NOMAD_ADDR=https://"+server.HTTPS(), "NOMAD_TOKEN="+token.SecretID)
		return lab.Exec(t, mint)
	}
	for _, server := range slices.Repeat(n.Servers, 3) {
		mintAs(map[string]any{"Type": "management"}, server).Expect(t, 0)
	}
	// No wait would help a token that lacks the rights.
	e2e.WantFailure(t, mintAs(map[string]any{"Type": "client", "Policies": []string{n.Policy}}, n.Servers[0]),
		e2e.ExitRefused, "NOMAD_TOKEN")
}

func TestNomadThatWantsAClientCertificate(t *testing.T) {
	t.Parallel()
	n := e2e.StartNomadCluster(t, lab.NomadOptions{Extra: "tls { verify_https_client = true }"})
	mint := n.Tokenjoin("mint", "nomad", "--policy", n.Policy)
	mint.Env = append(mint.Env, "NOMAD_CLIENT_CERT="+n.ClientCert, "NOMAD_CLIENT_KEY="+n.ClientKey)
	m, _ := e2e.MachineHolding(t, lab.Exec(t, mint).Expect(t, 0).Stdout)
	e2e.WantFailure(t, m.Join(t, e2e.Briefly), e2e.ExitUnreached, "client certificate")
	m.GiveConfig(t, fmt.Sprintf("joins: {default: {nomad: {cert_file: %q, key_file: %q}}}", n.ClientCert, n.ClientKey))
	m.Join(t).Expect(t, 0)
	e2e.NomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
}
