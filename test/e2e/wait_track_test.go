package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/target/consul"
	"github.com/tokenjoin/tokenjoin/internal/target/vault"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantTracked(t *testing.T, ask func(context.Context) (operator.State, error), want operator.State) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	if state, err := ask(ctx); state != want || err != nil {
		t.Fatalf("want %s, got %q and %v", want, state, err)
	}
}

// The other cluster has the same names, and has never heard of the ticket.
func TestTrackNeverJudgesAnotherClustersTicket(t *testing.T) {
	for _, mode := range ticketModes {
		t.Run(mode.name, func(t *testing.T) {
			own, other := mode.make(sharedTicketServers, t), mode.make(otherTicketServers, t)
			line := own.mint(t)
			there := other.track(t, line)
			for _, ask := range []func(context.Context) (operator.State, error){there.State, there.Cancel} {
				if state, err := ask(t.Context()); !errors.Is(err, operator.ErrForeign) {
					t.Errorf("got %q and %v", state, err)
				}
			}
			wantTracked(t, own.track(t, line).State, operator.Pending)
		})
	}
}

func TestTrackWithoutRights(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		line := m.mint(t)
		nobody := m.with(m.tokenVariable+"=").track(t, line)
		if m.kind == "vault" { // where the ticket is its own right
			wantTracked(t, nobody.State, operator.Pending)
			return
		}
		for _, ask := range []func(context.Context) (operator.State, error){nobody.State, nobody.Cancel} {
			if state, err := ask(t.Context()); err == nil || !strings.Contains(err.Error(), "403") {
				t.Errorf("got %q and %v", state, err)
			}
		}
		wantTracked(t, m.track(t, line).State, operator.Pending)
	})
}

// Either the machine has working credentials and the cancel says so, or it has none and nothing is left.
func TestCancelRacesAMachine(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		if m.made == nil {
			wantTracked(t, m.track(t, m.mint(t)).Cancel, operator.Pending)
			return
		}
		// The delay closes in on the moment at which the machine starts to win.
		won := 0
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		for round, delay := 0, 8*time.Millisecond; round < 12; round++ {
			before, line := len(m.made(t)), m.mint(t)
			guest, _ := machineHolding(t, line)
			tracker := m.track(t, line)
			wantTracked(t, tracker.State, operator.Pending)
			run := lab.Start(t, guest.JoinCommand())
			time.Sleep(delay)
			state, err := tracker.Cancel(ctx)
			lab.Must(t, err)
			result := run.Wait(t)
			if state != operator.Expired {
				result.Expect(t, 0)
				guest.Status(t, "--verify").Expect(t, 0)
				wantTracked(t, tracker.Cancel, operator.Joined)
				won, delay = won+1, delay*3/4
				continue
			}
			wantFailure(t, result, exitRefused)
			m.wantAtMost(t, before)
			wantTracked(t, tracker.Cancel, operator.Expired)
			delay = delay * 3 / 2
		}
		t.Logf("the machine won %d rounds", won)
	})
}

func TestTrackSeesASignedTicketRunOut(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	offline := []string{"--datacenter", lab.ConsulDatacenter, "--join", c.Servers[0].RPC()}
	for _, mode := range []struct {
		ticketMode
		flags []string
	}{{sharedTicketServers.consulIntro(t), offline}, {sharedTicketServers.nomadClient(t), nil}} {
		first := mode.mint(t, mode.flags...)
		mode.join(t, first)
		wantTracked(t, mode.track(t, first).State, operator.Joined)

		// The node is in the cluster, though not by this ticket. Consul's times are in whole seconds.
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		line := mode.mint(t, slices.Concat(mode.flags, []string{"--ttl=1s"})...)
		time.Sleep(time.Until(mode.parse(t, line).Expires))
		wantTracked(t, mode.track(t, line).State, operator.Expired)
	}
}

func TestConsulLookAndRevoke(t *testing.T) {
	t.Parallel()
	m := sharedTicketServers.consulTicket(t)
	o, err := consul.NewOperator(m.getenv, pinned.System(), slog.New(slog.DiscardHandler))
	lab.Must(t, err)
	defer o.Close()
	line := m.mint(t)
	node, id := m.parse(t, line).Name, consul.TicketID(m.parse(t, line))
	look := func(ctx context.Context) (operator.State, error) { return o.Look(ctx, node, id) }
	wantTracked(t, look, operator.Pending)
	m.join(t, line)
	wantTracked(t, look, operator.Joined)
	for range 2 {
		lab.Must(t, o.RevokeTicket(t.Context(), node, id))
		wantTracked(t, look, operator.Expired)
		m.wantCancelled(t, line)
	}
}

func TestVaultCancelOfATokenThatCannotRevokeItself(t *testing.T) {
	t.Parallel()
	v, m, role := sharedVault(t), sharedTicketServers.vaultToken(t), lab.UniqueName("role")
	v.Call(t, http.MethodPost, "auth/token/roles/"+role, map[string]any{"token_no_default_policy": true, "orphan": true}, nil)
	line := m.mint(t, "--token-role", role)
	wantTracked(t, m.track(t, line).Cancel, operator.Expired)
	m.wantCancelled(t, line)
}

// The unwrap that got through could as well have been a machine's.
func TestVaultCancelWhoseReplyIsLostRevokesNothing(t *testing.T) {
	t.Parallel()
	v, m := sharedVault(t), sharedTicketServers.vaultToken(t)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body any
		_ = json.NewDecoder(r.Body).Decode(&body) // some requests have none
		reply := v.CallAs(t, r.Header.Get("X-Vault-Token"), r.Method, strings.TrimPrefix(r.URL.RequestURI(), "/v1/"), body)
		if strings.HasSuffix(r.URL.Path, "/unwrap") && reply.Status == http.StatusOK {
			reply = lab.VaultReply{Status: http.StatusBadGateway}
		}
		w.WriteHeader(reply.Status)
		_, _ = io.WriteString(w, reply.Body) // The client reports a short one.
	}))
	defer front.Close()
	state, err := m.with("VAULT_ADDR="+front.URL, "VAULT_CACERT=").track(t, m.mint(t)).Cancel(t.Context())
	if !errors.Is(err, vault.ErrDoubt) || len(m.made(t)) != 1 {
		t.Errorf("got %q and %v, and the server holds %v", state, err, m.made(t))
	}
}

func TestNomadClientIsFollowedWithTheDocumentedRight(t *testing.T) {
	t.Parallel()
	n := sharedNomadCluster(t)
	var token struct{ SecretID string }
	n.Call(t, http.MethodPost, "/v1/acl/token", map[string]any{"Type": "client", "Policies": []string{n.NewPolicy(t, `node { policy = "write" }`)}}, &token)
	m := sharedTicketServers.nomadClient(t).with("NOMAD_TOKEN=" + token.SecretID)
	wantTracked(t, m.track(t, m.mint(t)).State, operator.Pending)
}

func TestNomadTicketFromBeforeReceipts(t *testing.T) {
	t.Parallel()
	m := sharedTicketServers.nomadToken(t)
	old := m.parse(t, m.mint(t))
	old.Mode, old.Extra = "one-time", nil
	wantTracked(t, m.track(t, old.Encode().Reveal()).Cancel, operator.Pending)
	m.join(t, old.Encode().Reveal())
}
