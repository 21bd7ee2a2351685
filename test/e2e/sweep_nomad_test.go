package e2e_test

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
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func sweptStates(t *testing.T, result lab.Result) map[string]string {
	t.Helper()
	states := map[string]string{}
	for _, join := range parseReport(t, result.Expect(t, 0)).Joins {
		states[join.Name] = join.State
	}
	return states
}

func (n nomadCluster) sweep(t *testing.T, flags ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, n.Tokenjoin(append([]string{"sweep", "nomad", "--json"}, flags...)...))
}

func nomadReceiptPath(t *testing.T, line string) string {
	var extra struct{ ID string }
	lab.Must(t, json.Unmarshal(parseNomadTicket(t, line).Extra, &extra))
	return "/v1/var/tickets/" + extra.ID + "?namespace=tokenjoin"
}

// age makes a ticket's variable what it would be after ten minutes, which Nomad cannot be told to shorten.
func (n nomadCluster) age(t *testing.T, line string) {
	var v struct{ Items map[string]string }
	path := nomadReceiptPath(t, line)
	n.Call(t, http.MethodGet, path, nil, &v)
	v.Items["expires"] = time.Now().Add(-time.Minute).Format(time.RFC3339)
	n.CallAs(t, n.Management, http.MethodDelete, path, nil)
	n.Call(t, http.MethodPut, path, v, nil)
}

func TestSweepNomad(t *testing.T) {
	n := otherTicketServers.nomad(t)
	everywhere := n.NewPolicy(t, `namespace "*" { capabilities = ["list-jobs"] }`)
	mint := func(name string, flags ...string) string {
		return n.Mint(t, append([]string{"--policy", everywhere, "--name", name}, flags...)...)
	}
	n.sweep(t).Expect(t, 0)
	// These only look like ours: a token from before there were receipts, and a policy and variables of a user's.
	n.Call(t, http.MethodPost, "/v1/namespace/tokenjoin", map[string]string{"Name": "tokenjoin"}, nil)
	const lookalike = "00000000-0000-4000-8000-000000000001"
	n.Call(t, http.MethodPost, "/v1/acl/token", map[string]any{"Name": "tokenjoin old", "Type": "client", "Policies": []string{n.policy}}, nil)
	n.Call(t, http.MethodPost, "/v1/acl/policy/tokenjoin-ticket-"+lookalike, map[string]string{"Name": "tokenjoin-ticket-" + lookalike, "Rules": `node { policy = "read" }`}, nil)
	n.Call(t, http.MethodPut, "/v1/var/tickets/notes?namespace=tokenjoin", map[string]any{"Items": map[string]string{"state": "expired"}}, nil)
	n.Call(t, http.MethodPut, "/v1/var/tickets/"+lookalike+"?namespace=tokenjoin", map[string]any{"Items": map[string]string{"a": "b"}}, nil)
	foreign := n.Objects(t)

	unspent, fresh := mint("unspent"), mint("fresh")
	n.age(t, unspent)
	machines := map[string]*lab.Machine{}
	for name, flags := range map[string][]string{"lasting": nil, "hourly": {"--token-ttl=1h"}} {
		machines[name], _ = machineHolding(t, mint(name, flags...))
		machines[name].Join(t).Expect(t, 0)
		nomadWithEnvFile(t, machines[name].Out, "job", "status").Expect(t, 0) // the receipt's policy hides no wildcard
	}
	before := n.Objects(t)
	powerless := n.Tokenjoin("sweep", "nomad")
	powerless.Env = append(powerless.Env, "NOMAD_TOKEN="+nomadTokenIn(t, machines["lasting"].Out))
	wantFailure(t, lab.Exec(t, powerless), exitRefused, "NOMAD_TOKEN")
	for _, flags := range [][]string{{"--dry-run"}, nil} {
		if !slices.Equal(n.Objects(t), before) {
			t.Fatalf("want %v, got %v", before, n.Objects(t))
		}
		result, want := n.sweep(t, flags...), map[string]string{"unspent": "expired", "fresh": "pending", "lasting": "joined", "hourly": "joined"}
		if !maps.Equal(sweptStates(t, result), want) {
			t.Errorf("want %v from %v", want, result)
		}
		wantNomadSecretNowhere(t, nomadTokenIn(t, machines["lasting"].Out), lab.Dir(t), result)
	}
	late, _ := machineHolding(t, unspent)
	wantFailure(t, late.Join(t), exitRefused)
	joinAndVerify(t, fresh)
	n.sweep(t).Expect(t, 0)

	want := slices.Concat(foreign, []string{"acl/tokens tokenjoin fresh", "acl/tokens tokenjoin hourly", "acl/tokens tokenjoin lasting"})
	if slices.Sort(want); !slices.Equal(n.Objects(t), want) {
		t.Errorf("want %v, got %v", want, n.Objects(t))
	}
	for name, m := range machines {
		nomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
		var token struct {
			Policies       []string
			ExpirationTime time.Time
		}
		n.Call(t, http.MethodGet, "/v1/acl/token/"+n.Tokens(t, "tokenjoin "+name)[0].AccessorID, nil, &token)
		if !slices.Equal(token.Policies, []string{everywhere}) || token.ExpirationTime.IsZero() != (name == "lasting") {
			t.Errorf("the token of %s is now %v", name, token)
		}
	}
	tracked := otherTicketServers.nomadToken(t)
	wantTracked(t, tracked.track(t, fresh).State, operator.Joined)
	wantTracked(t, tracked.track(t, unspent).State, operator.Expired)
}

// A machine has exchanged its ticket and is cut off at its receipt, while the operator acts.
func TestSweepNomadAroundAReceipt(t *testing.T) {
	n := otherTicketServers.nomad(t)
	cutOff := func(t *testing.T, delivered bool) (m ticketMode, line string, guest *lab.Machine) {
		var cut atomic.Bool
		cut.Store(true)
		m = otherTicketServers.nomadToken(t)
		line = m.mint(t, "--address", n.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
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
		guest, _ = machineHolding(t, line)
		wantFailure(t, guest.Join(t, briefly), exitUnreached)
		if status := guest.Status(t); !strings.Contains(status.Stdout, "interrupted") || exists(filepath.Join(guest.Out, "tokenjoin.token")) {
			t.Fatalf("an unconfirmed token is in use: %v", status)
		}
		cut.Store(false)
		return m, line, guest
	}
	t.Run("a cancel comes first", func(t *testing.T) {
		m, line, guest := cutOff(t, false)
		wantTracked(t, m.track(t, line).Cancel, operator.Expired)
		wantFailure(t, guest.Join(t), exitRefused, "cancelled")
		m.wantCancelled(t, line)
		guest.GiveToken(t, m.mint(t))
		guest.Join(t).Expect(t, 0)
		guest.Status(t, "--verify").Expect(t, 0)
	})
	t.Run("the receipt arrives, and is swept before the machine hears of it", func(t *testing.T) {
		m, line, guest := cutOff(t, true)
		wantTracked(t, m.track(t, line).Cancel, operator.Joined)
		n.sweep(t).Expect(t, 0)
		guest.Join(t).Expect(t, 0)
		guest.Status(t, "--verify").Expect(t, 0)
	})
}

func TestSweepNomadAfterAMintThatFailsAtEachRequest(t *testing.T) {
	n := otherTicketServers.nomad(t)
	n.sweep(t).Expect(t, 0)
	before := n.Objects(t)
	var left atomic.Int32
	m := otherTicketServers.nomadToken(t).with("NOMAD_TLS_SERVER_NAME="+lab.NomadServerName, "NOMAD_ADDR=https://"+n.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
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
		wantFailure(t, lab.Exec(t, m.mintCommand()), exitRefused)
		if !slices.Equal(n.Objects(t), before) {
			t.Fatalf("a failure of write %d left %v", step, n.Objects(t))
		}
	}
}
