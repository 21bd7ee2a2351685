//go:build lab

package operator_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func sweptStates(t *testing.T, result lab.Result) map[string]string {
	t.Helper()
	states := map[string]string{}
	for _, join := range e2e.ParseReport(t, result.Expect(t, 0)).Joins {
		states[join.Name] = join.State
	}
	return states
}

func TestSweepNomad(t *testing.T) {
	n := otherTicketServers.Nomad(t)
	everywhere := n.NewPolicy(t, `namespace "*" { capabilities = ["list-jobs"] }`)
	mint := func(name string, flags ...string) string {
		return n.Mint(t, append([]string{"--policy", everywhere, "--name", name}, flags...)...)
	}
	n.Sweep(t).Expect(t, 0)
	// These only look like ours: a token from before there were receipts, and a policy and variables of a user's.
	n.Call(t, http.MethodPost, "/v1/namespace/tokenjoin", map[string]string{"Name": "tokenjoin"}, nil)
	const lookalike = "00000000-0000-4000-8000-000000000001"
	n.Call(t, http.MethodPost, "/v1/acl/token",
		map[string]any{"Name": "tokenjoin old", "Type": "client", "Policies": []string{n.Policy}}, nil)
	n.Call(t, http.MethodPost, "/v1/acl/policy/tokenjoin-ticket-"+lookalike,
		map[string]string{"Name": "tokenjoin-ticket-" + lookalike, "Rules": `node { policy = "read" }`}, nil)
	n.Call(t, http.MethodPut, "/v1/var/tickets/notes?namespace=tokenjoin",
		map[string]any{"Items": map[string]string{"state": "expired"}}, nil)
	n.Call(t, http.MethodPut, "/v1/var/tickets/"+lookalike+"?namespace=tokenjoin",
		map[string]any{"Items": map[string]string{"a": "b"}}, nil)
	foreign := n.Objects(t)

	unspent, fresh := mint("unspent"), mint("fresh")
	n.Age(t, unspent)
	machines := map[string]*lab.Machine{}
	for name, flags := range map[string][]string{"lasting": nil, "hourly": {"--token-ttl=1h"}} {
		machines[name], _ = e2e.MachineHolding(t, mint(name, flags...))
		machines[name].Join(t).Expect(t, 0)
		// The receipt's policy hides no wildcard.
		e2e.NomadWithEnvFile(t, machines[name].Out, "job", "status").Expect(t, 0)
	}
	before := n.Objects(t)
	powerless := n.Tokenjoin("sweep", "nomad")
	powerless.Env = append(powerless.Env, "NOMAD_TOKEN="+e2e.NomadTokenIn(t, machines["lasting"].Out))
	e2e.WantFailure(t, lab.Exec(t, powerless), e2e.ExitRefused, "NOMAD_TOKEN")
	for _, flags := range [][]string{{"--dry-run"}, nil} {
		if !slices.Equal(n.Objects(t), before) {
			t.Fatalf("want %v, got %v", before, n.Objects(t))
		}
		result, want := n.Sweep(t, flags...),
			map[string]string{"unspent": "expired", "fresh": "pending", "lasting": "joined", "hourly": "joined"}
		if !maps.Equal(sweptStates(t, result), want) {
			t.Errorf("want %v from %v", want, result)
		}
		e2e.WantNomadSecretNowhere(t, e2e.NomadTokenIn(t, machines["lasting"].Out), lab.Dir(t), result)
	}
	late, _ := e2e.MachineHolding(t, unspent)
	e2e.WantFailure(t, late.Join(t), e2e.ExitRefused)
	e2e.JoinAndVerify(t, fresh)
	n.Sweep(t).Expect(t, 0)

	want := slices.Concat(foreign,
		[]string{"acl/tokens tokenjoin fresh", "acl/tokens tokenjoin hourly", "acl/tokens tokenjoin lasting"})
	if slices.Sort(want); !slices.Equal(n.Objects(t), want) {
		t.Errorf("want %v, got %v", want, n.Objects(t))
	}
	for name, m := range machines {
		e2e.NomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
		var token struct {
			Policies       []string
			ExpirationTime time.Time
		}
		n.Call(t, http.MethodGet, "/v1/acl/token/"+n.Tokens(t, "tokenjoin "+name)[0].AccessorID, nil, &token)
		if !slices.Equal(token.Policies, []string{everywhere}) || token.ExpirationTime.IsZero() != (name == "lasting") {
			t.Errorf("the token of %s is now %v", name, token)
		}
	}
	tracked := otherTicketServers.NomadToken(t)
	wantTracked(t, tracked.Track(t, fresh).State, operator.Joined)
	wantTracked(t, tracked.Track(t, unspent).State, operator.Expired)
}

// A machine has exchanged its ticket and is cut off at its receipt, while the operator acts.
func TestSweepNomadAroundAReceipt(t *testing.T) {
	n := otherTicketServers.Nomad(t)
	cutOff := func(t *testing.T, delivered bool) (m e2e.TicketMode, line string, guest *lab.Machine) {
		var cut atomic.Bool
		cut.Store(true)
		m = otherTicketServers.NomadToken(t)
		line = m.RunMint(t, "--address", n.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
			if !cut.Load() || !strings.HasPrefix(r.URL.Path, "/v1/var/") {
				return false
			}
			var body any
			if delivered && json.NewDecoder(r.Body).Decode(&body) == nil {
				n.CallAs(t, r.Header.Get("X-Nomad-Token"), r.Method, r.URL.RequestURI(), body)
			}
			w.WriteHeader(http.StatusBadGateway)
			return true
		}))
		guest, _ = e2e.MachineHolding(t, line)
		e2e.WantFailure(t, guest.Join(t, e2e.Briefly), e2e.ExitUnreached)
		if status := guest.Status(t); !strings.Contains(status.Stdout, "interrupted") ||
			e2e.Exists(filepath.Join(guest.Out, "tokenjoin.token")) {
			t.Fatalf("an unconfirmed token is in use: %v", status)
		}
		cut.Store(false)
		return m, line, guest
	}
	t.Run("a cancel comes first", func(t *testing.T) {
		m, line, guest := cutOff(t, false)
		wantTracked(t, m.Track(t, line).Cancel, operator.Expired)
		e2e.WantFailure(t, guest.Join(t), e2e.ExitRefused, "cancelled")
		m.WantCancelled(t, line)
		guest.GiveToken(t, m.RunMint(t))
		guest.Join(t).Expect(t, 0)
		guest.Status(t, "--verify").Expect(t, 0)
	})
	t.Run("the receipt arrives, and is swept before the machine hears of it", func(t *testing.T) {
		m, line, guest := cutOff(t, true)
		wantTracked(t, m.Track(t, line).Cancel, operator.Joined)
		n.Sweep(t).Expect(t, 0)
		guest.Join(t).Expect(t, 0)
		guest.Status(t, "--verify").Expect(t, 0)
	})
}

func TestSweepNomadAfterAMintThatFailsAtEachRequest(t *testing.T) {
	n := otherTicketServers.Nomad(t)
	n.Sweep(t).Expect(t, 0)
	before := n.Objects(t)
	var left atomic.Int32
	m := otherTicketServers.NomadToken(t).With("NOMAD_TLS_SERVER_NAME="+lab.NomadServerName,
		"NOMAD_ADDR=https://"+n.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet || left.Add(-1) != 0 {
				return false
			}
			// The server acts, and the mint is told that it did not.
			var body any
			_ = json.NewDecoder(r.Body).Decode(&body) // one request has none
			n.CallAs(t, r.Header.Get("X-Nomad-Token"), r.Method, r.URL.RequestURI(), body)
			w.WriteHeader(http.StatusBadRequest)
			return true
		}))
	for step := int32(1); step <= 4; step++ {
		left.Store(step)
		e2e.WantFailure(t, lab.Exec(t, m.MintCommand()), e2e.ExitRefused)
		if !slices.Equal(n.Objects(t), before) {
			t.Fatalf("a failure of write %d left %v", step, n.Objects(t))
		}
	}
}
