//go:build lab

package nomad_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestNomadContract(t *testing.T) {
	e2e.Contract{Target: e2e.NewNomadLedger(t), Deliver: e2e.ByFile}.Run(t)
}

func TestNomadTokenWorksWithTheStockCLI(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	line := n.Mint(t, "--policy", n.Policy, "--name", "stock", "--token-ttl", "1h")
	m, file := e2e.MachineHolding(t, line)
	inspected := lab.Exec(t, m.Command("inspect", file)).Expect(t, 0)
	joined := m.Join(t, "--json").Expect(t, 0)
	e2e.WantCopy(t, joined, "erased")

	e2e.NomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
	if denied := e2e.NomadWithEnvFile(t, m.Out, "acl", "token", "list").
		Expect(t, 1); !strings.Contains(denied.Stderr, "403") {
		t.Errorf("want the token confined to its policy in %v", denied)
	}
	var self struct{ ExpirationTime time.Time }
	tokens := n.Tokens(t, "tokenjoin stock")
	if len(tokens) != 1 || tokens[0].Type != "client" ||
		e2e.OnlyJoin(t, joined).Details["accessor"] != tokens[0].AccessorID {
		t.Fatalf("want the one client token of %v in %v", tokens, joined)
	}
	n.Call(t, http.MethodGet, "/v1/acl/token/"+tokens[0].AccessorID, nil, &self)
	if left := time.Until(self.ExpirationTime); left < 50*time.Minute || left > time.Hour {
		t.Errorf("the token lasts for %v", left)
	}
	e2e.WantNomadSecretNowhere(t, n.Management, m.Dir, joined, inspected)
	e2e.WantNomadSecretNowhere(t, e2e.ParseNomadTicket(t, line).Secret.Reveal(), m.Dir, joined, inspected)
	e2e.WantNomadSecretNowhere(t, e2e.NomadTokenIn(t, m.Out), m.Home, joined, m.Status(t, "--verify").Expect(t, 0))

	n.Call(t, http.MethodDelete, "/v1/acl/token/"+tokens[0].AccessorID, nil, nil)
	e2e.WantFailure(t, m.Status(t, "--verify"), e2e.ExitRefused, "no longer accepts")
}

func TestNomadBareOneTimeToken(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	var narrow struct{ SecretID string }
	n.Call(t, http.MethodPost, "/v1/acl/token", map[string]any{"Type": "client", "Policies": []string{n.Policy}},
		&narrow)
	m, _ := e2e.MachineHolding(t, n.BareOneTime(t, narrow.SecretID))
	e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, "which server")
	m.GiveConfig(t, n.BareConfig("region: south"))
	e2e.WantFailure(t, m.Join(t, "--timeout=5s"), e2e.ExitUsage, "south")
	m.GiveConfig(t, n.BareConfig(""))
	m.Join(t).Expect(t, 0)
	if e2e.NomadTokenIn(t, m.Out) != narrow.SecretID {
		t.Error("the token is not the one that made the one-time token")
	}
	e2e.NomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
}

// Nomad's own certificates name a region, and seldom an address.
func TestNomadThroughAnAddressThatItsCertificateLacks(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	nat := lab.NewProxy(t, lab.FreeAddress(), n.Servers[0].HTTPS())
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--address", nat.Address))
	m.Join(t).Expect(t, 0)
	e2e.NomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
}

func TestNomadOperatorsTokenNeverReachesAGuest(t *testing.T) {
	n := e2e.SharedNomadCluster(t)
	t.Run("a bare one-time token of the operator's", func(t *testing.T) {
		m, _ := e2e.MachineHolding(t, n.BareOneTime(t, n.Management))
		m.GiveConfig(t, n.BareConfig(""))
		result := m.Join(t)
		e2e.WantFailure(t, result, e2e.ExitRefused, "management token", "not stored")
		e2e.WantNomadSecretNowhere(t, n.Management, m.Dir, result)
	})
	t.Run("a proxy that signs every request as the operator", func(t *testing.T) {
		mint := n.Tokenjoin("mint", "nomad", "--policy", n.Policy, "--name", "proxied")
		mint.Env = append(mint.Env, "NOMAD_TLS_SERVER_NAME="+lab.NomadServerName,
			"NOMAD_ADDR=https://"+n.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
				r.Header.Set("X-Nomad-Token", n.Management)
				return false
			}))
		result := lab.Exec(t, mint)
		e2e.WantFailure(t, result, e2e.ExitRefused, "proxy")
		if left := n.Tokens(t, "tokenjoin proxied"); result.Stdout != "" || len(left) != 0 {
			t.Errorf("want no ticket and no token, got %v and %v", left, result)
		}
	})
}

// Nomad looks a one-time token up and deletes it in two steps, so more than one machine may win.
func TestNomadRacingExchanges(t *testing.T) {
	const racers = 8
	n := e2e.SharedNomadCluster(t)
	var arrived sync.WaitGroup
	arrived.Add(racers)
	line := n.Mint(t, "--policy", n.Policy, "--address", n.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == e2e.NomadExchangePath {
			arrived.Done()
			arrived.Wait()
		}
		return false
	}))
	runs := map[*lab.Machine]*lab.Process{}
	for range racers {
		m, _ := e2e.MachineHolding(t, line)
		runs[m] = lab.Start(t, m.JoinCommand())
	}
	winners, tokens := 0, map[string]bool{}
	for m, run := range runs {
		if result := run.Wait(t); result.Exit == 0 {
			winners++
			tokens[e2e.NomadTokenIn(t, m.Out)] = true
		} else {
			e2e.WantFailure(t, result, e2e.ExitRefused, "spent")
		}
	}
	t.Logf("%d of %d won", winners, racers)
	if len(tokens) != 1 {
		t.Errorf("%d winners hold %d different tokens", winners, len(tokens))
	}
	late, _ := e2e.MachineHolding(t, line)
	e2e.WantFailure(t, late.Join(t, "--address", n.Servers[0].HTTPS()), e2e.ExitRefused, "spent", "stolen")
}
