//go:build lab

package operator_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// wantOnlyFailure checks a sweep's exit code, and that the row of bad is the only one to report a failure.
func wantOnlyFailure(t *testing.T, result lab.Result, code int, bad, good string) {
	t.Helper()
	var report struct{ Joins []operator.Join }
	lab.Must(t, json.Unmarshal([]byte(result.Expect(t, code).Stdout), &report))
	actions := map[string]string{}
	for _, row := range report.Joins {
		if actions[row.Name] = row.Action; strings.HasPrefix(row.Action, "FAILED") != (row.Name == bad) {
			t.Errorf("the row %+v in %v", row, result)
		}
	}
	if actions[bad] == "" || actions[good] == "" {
		t.Errorf("want an action for both %s and %s from %v", bad, good, result)
	}
}

func consulAt(m e2e.TicketMode, front string) e2e.TicketMode {
	return m.With("CONSUL_HTTP_ADDR=https://"+front, "CONSUL_TLS_SERVER_NAME=server."+lab.ConsulDatacenter+".consul")
}

func TestSweepConsulGoesOnPastARecordThatFails(t *testing.T) {
	c, bad := otherTicketServers.Consul(t), otherTicketServers.ConsulTicket(t)
	node := bad.Flags[1]
	bad.Join(t, bad.RunMint(t))
	allowed := func(policy string) e2e.TicketMode {
		return bad.With(c.TokenWith(t, `acl = "write"
			key_prefix "tokenjoin/" { policy = "write" }
			key_prefix "tokenjoin/records/`+node+`/" { policy = "`+policy+`" }`))
	}
	front := c.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
		broken := strings.HasPrefix(r.URL.Path, "/v1/kv/tokenjoin/records/"+node+"/")
		if broken {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return broken
	})
	failing := consulAt(bad, front)
	for name, s := range map[string]struct {
		by      e2e.TicketMode
		timeout string
		code    int
	}{
		"hidden":    {allowed("deny"), "1m", e2e.ExitRefused},
		"read-only": {allowed("read"), "1m", e2e.ExitRefused},
		"failing":   {failing, "6s", e2e.ExitUnreached},
	} {
		t.Run(name, func(t *testing.T) {
			good := otherTicketServers.ConsulTicket(t)
			good.Join(t, good.RunMint(t))
			result := lab.Exec(t, s.by.Command("sweep", "consul", "--json", "--timeout", s.timeout))
			wantOnlyFailure(t, result, s.code, node, good.Flags[1])
			good.WantAtMost(t, 2) // the record and the agent's token
		})
	}
	lab.Exec(t, bad.Command("sweep", "consul")).Expect(t, 0)
	bad.WantAtMost(t, 2)
}

func TestSweepNomadGoesOnPastARecordThatFails(t *testing.T) {
	n, newMode := otherTicketServers.Nomad(t), otherTicketServers.NomadToken
	bad, garbled, good := newMode(t), newMode(t), newMode(t)
	receipt := func(line string) string {
		var extra struct{ ID string }
		lab.Must(t, json.Unmarshal(bad.Parse(t, line).Extra, &extra))
		return "/v1/var/tickets/" + extra.ID + "?namespace=tokenjoin"
	}
	line := bad.RunMint(t)
	junk := map[string]any{"Items": map[string]string{"state": "pending", "expires": "soon"}}
	n.CallAs(t, n.Management, http.MethodDelete, receipt(line), nil)
	n.Call(t, http.MethodPut, receipt(line), junk, nil)
	// A machine may write anything over its receipt, and that counts as a join.
	overwritten := receipt(garbled.RunMint(t))
	n.Call(t, http.MethodPut, overwritten, junk, nil)
	n.Age(t, good.RunMint(t))

	wantOnlyFailure(t, n.Sweep(t), e2e.ExitRefused, bad.Flags[3], good.Flags[3])
	if len(good.Made(t)) != 0 || len(bad.Made(t)) != 1 || len(garbled.Made(t)) != 1 ||
		n.CallAs(t, n.Management, http.MethodGet, overwritten, nil).Status != http.StatusNotFound {
		t.Errorf("the sweep left %v", n.Objects(t))
	}
	n.Age(t, line)
	n.Sweep(t).Expect(t, 0)
	bad.WantAtMost(t, 0)
}

func TestConsulOperatorThatLivesLongSeesEachJoin(t *testing.T) {
	c, m := otherTicketServers.Consul(t), otherTicketServers.ConsulIntro(t)
	var lists atomic.Int32
	front := c.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/acl/tokens" && !r.URL.Query().Has("authmethod") {
			lists.Add(1)
		}
		return false
	})
	through := consulAt(m, front)
	o, err := consul.New(hashi.Consul.FromEnv(through.Getenv), pinned.System(), slog.New(slog.DiscardHandler))
	lab.Must(t, err)
	defer o.Close()
	line := m.RunMint(t)
	for range 3 {
		wantTracked(t, o.Track(m.Parse(t, line)).State, operator.Pending)
	}
	if lists.Load() != 1 {
		t.Errorf("tokens that had not changed were listed %d times", lists.Load())
	}
	m.Join(t, line)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			req := consul.MintRequest{Node: lab.UniqueName("node"), GossipKeyFile: c.GossipKeyFile}
			req.Request = ticket.Request{TTL: time.Hour, Addresses: []string{c.Servers[0].HTTPS()}}
			minted, err := o.Mint(t.Context(), req)
			if err != nil {
				t.Error(err)
			} else if state, err := o.Track(minted).Cancel(t.Context()); state != operator.Expired {
				t.Errorf("a cancel gave %q and %v", state, err)
			}
			if state, err := o.Track(m.Parse(t, line)).State(t.Context()); state == operator.Pending || err != nil {
				t.Errorf("after the join: %q and %v", state, err)
			}
		})
	}
	all.Wait()
}
