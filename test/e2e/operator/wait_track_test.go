//go:build lab

package operator_test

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

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/test/e2e"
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
	for _, mode := range e2e.TicketModes {
		t.Run(mode.Name, func(t *testing.T) {
			own, other := mode.Make(e2e.SharedTicketServers, t), mode.Make(otherTicketServers, t)
			line := own.RunMint(t)
			there := other.Track(t, line)
			for _, ask := range []func(context.Context) (operator.State, error){there.State, there.Cancel} {
				if state, err := ask(t.Context()); !errors.Is(err, operator.ErrForeign) {
					t.Errorf("got %q and %v", state, err)
				}
			}
			wantTracked(t, own.Track(t, line).State, operator.Pending)
		})
	}
}

func TestTrackWithoutRights(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		line := m.RunMint(t)
		nobody := m.With(m.TokenVariable+"=").Track(t, line)
		if m.Kind == "vault" { // where the ticket is its own right
			wantTracked(t, nobody.State, operator.Pending)
			return
		}
		for _, ask := range []func(context.Context) (operator.State, error){nobody.State, nobody.Cancel} {
			if state, err := ask(t.Context()); err == nil || !strings.Contains(err.Error(), "403") {
				t.Errorf("got %q and %v", state, err)
			}
		}
		wantTracked(t, m.Track(t, line).State, operator.Pending)
	})
}

// Either the machine has working credentials and the cancel says so, or it has none and nothing is left.
func TestCancelRacesAMachine(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		if m.Made == nil {
			wantTracked(t, m.Track(t, m.RunMint(t)).Cancel, operator.Pending)
			return
		}
		// The delay closes in on the moment at which the machine starts to win.
		won := 0
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		for round, delay := 0, 8*time.Millisecond; round < 12; round++ {
			before, line := len(m.Made(t)), m.RunMint(t)
			guest, _ := e2e.MachineHolding(t, line)
			tracker := m.Track(t, line)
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
			e2e.WantFailure(t, result, e2e.ExitRefused)
			m.WantAtMost(t, before)
			wantTracked(t, tracker.Cancel, operator.Expired)
			delay = delay * 3 / 2
		}
		t.Logf("the machine won %d rounds", won)
	})
}

func TestTrackSeesASignedTicketRunOut(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	offline := []string{"--datacenter", lab.ConsulDatacenter, "--join", c.Servers[0].RPC()}
	for _, mode := range []struct {
		e2e.TicketMode
		flags []string
	}{{e2e.SharedTicketServers.ConsulIntro(t), offline}, {e2e.SharedTicketServers.NomadClient(t), nil}} {
		first := mode.RunMint(t, mode.flags...)
		mode.Join(t, first)
		wantTracked(t, mode.Track(t, first).State, operator.Joined)

		// The node is in the cluster, though not by this ticket. Consul's times are in whole seconds.
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		line := mode.RunMint(t, slices.Concat(mode.flags, []string{"--ttl=1s"})...)
		time.Sleep(time.Until(mode.Parse(t, line).Expires))
		wantTracked(t, mode.Track(t, line).State, operator.Expired)
	}
}

func TestConsulLookAndRevoke(t *testing.T) {
	t.Parallel()
	m := e2e.SharedTicketServers.ConsulTicket(t)
	o, err := consul.New(hashi.Consul.FromEnv(m.Getenv), pinned.System(), slog.New(slog.DiscardHandler))
	lab.Must(t, err)
	defer o.Close()
	line := m.RunMint(t)
	node, id := m.Parse(t, line).Name, consul.TicketID(m.Parse(t, line))
	look := func(ctx context.Context) (operator.State, error) { return o.Look(ctx, node, id) }
	wantTracked(t, look, operator.Pending)
	m.Join(t, line)
	wantTracked(t, look, operator.Joined)
	for range 2 {
		lab.Must(t, o.RevokeTicket(t.Context(), node, id))
		wantTracked(t, look, operator.Expired)
		m.WantCancelled(t, line)
	}
}

func TestVaultCancelOfATokenThatCannotRevokeItself(t *testing.T) {
	t.Parallel()
	v, m, role := e2e.SharedVault(t), e2e.SharedTicketServers.VaultToken(t), lab.UniqueName("role")
	v.Call(t, http.MethodPost, "auth/token/roles/"+role,
		map[string]any{"token_no_default_policy": true, "orphan": true}, nil)
	line := m.RunMint(t, "--token-role", role)
	wantTracked(t, m.Track(t, line).Cancel, operator.Expired)
	m.WantCancelled(t, line)
}

// The unwrap that got through could as well have been a machine's.
func TestVaultCancelWhoseReplyIsLostRevokesNothing(t *testing.T) {
	t.Parallel()
	v, m := e2e.SharedVault(t), e2e.SharedTicketServers.VaultToken(t)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body any
		_ = json.NewDecoder(r.Body).Decode(&body) // some requests have none
		reply := v.CallAs(t, r.Header.Get("X-Vault-Token"), r.Method, strings.TrimPrefix(r.URL.RequestURI(), "/v1/"),
			body)
		if strings.HasSuffix(r.URL.Path, "/unwrap") && reply.Status == http.StatusOK {
			reply = lab.VaultReply{Status: http.StatusBadGateway}
		}
		w.WriteHeader(reply.Status)
		_, _ = io.WriteString(w, reply.Body) // The client reports a short one.
	}))
	defer front.Close()
	state, err := m.With("VAULT_ADDR="+front.URL, "VAULT_CACERT=").Track(t, m.RunMint(t)).Cancel(t.Context())
	if !errors.Is(err, vault.ErrDoubt) || len(m.Made(t)) != 1 {
		t.Errorf("got %q and %v, and the server holds %v", state, err, m.Made(t))
	}
}

func TestNomadClientIsFollowedWithTheDocumentedRight(t *testing.T) {
	t.Parallel()
	n := e2e.SharedNomadCluster(t)
	var token struct{ SecretID string }
	n.Call(t, http.MethodPost, "/v1/acl/token",
		map[string]any{"Type": "client", "Policies": []string{n.NewPolicy(t, `node { policy = "write" }`)}}, &token)
	m := e2e.SharedTicketServers.NomadClient(t).With("NOMAD_TOKEN=" + token.SecretID)
	wantTracked(t, m.Track(t, m.RunMint(t)).State, operator.Pending)
}

func TestNomadTicketFromBeforeReceipts(t *testing.T) {
	t.Parallel()
	m := e2e.SharedTicketServers.NomadToken(t)
	old := m.Parse(t, m.RunMint(t))
	old.Mode, old.Extra = "one-time", nil
	wantTracked(t, m.Track(t, old.Encode().Reveal()).Cancel, operator.Pending)
	m.Join(t, old.Encode().Reveal())
}
