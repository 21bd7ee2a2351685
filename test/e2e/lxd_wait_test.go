package e2e_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// operator is the connection that the provider uses.
func (h lxdHost) operator(t *testing.T) *lxd.Operator {
	t.Helper()
	getenv := func(name string) string {
		for _, pair := range h.desk.Env {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
	o, err := lxd.NewOperator(getenv, pinned.System(), "", slog.New(slog.DiscardHandler))
	lab.Must(t, err)
	t.Cleanup(o.Close)
	return o
}

// lxdWait is a mint that has delivered its token, and waits.
type lxdWait struct {
	*lab.Process
	token  lab.Token
	signal func(syscall.Signal)
}

func (h lxdHost) await(t *testing.T, instance *lab.Instance, args ...string) lxdWait {
	t.Helper()
	cmd := h.mintCommand(append([]string{"--instance", instance.Name, "--wait"}, args...)...)
	run := lab.Start(t, cmd)
	lab.Eventually(t, func() error {
		if strings.Contains(run.Stderr(), "waiting for the machine") {
			return nil
		} else if !run.Running() {
			t.Fatalf("did not wait: %v", run.Wait(t))
		}
		return errors.New("no line of progress")
	})
	return lxdWait{run, lab.ParseToken(t, instance.Get(t, tokenKey)), func(s syscall.Signal) { lab.Must(t, cmd.Process.Signal(s)) }}
}

// through returns the server as a default remote whose requests first pass before.
func (h lxdHost) through(t *testing.T, before func(*http.Request)) lxdHost {
	t.Helper()
	return h.behind(t, func(_ http.ResponseWriter, r *http.Request) bool {
		before(r)
		return false
	})
}

// behind is through for a relay that may answer a request itself, and then returns true.
func (h lxdHost) behind(t *testing.T, intercept func(http.ResponseWriter, *http.Request) bool) lxdHost {
	t.Helper()
	far, pair := lxdHost{h.Server, h.NewRemoteOperator(t)}, newPair(t)
	h.Trust(t, pair)
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: h.Address})
	relay.Transport = clientTrusting(t, h.Identity(t), pair)
	address := lab.ServeTLS(t, h.Identity(t), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			relay.ServeHTTP(w, r)
		}
	}))
	installPair(t, far.desk.Out, pair)
	lab.WriteFile(t, filepath.Join(far.desk.Out, "servercerts", "far.crt"), h.Identity(t).Certificate)
	lab.WriteFile(t, filepath.Join(far.desk.Out, "config.yml"), "default-remote: far\nremotes: {far: {addr: 'https://"+address+"'}}\n")
	return far
}

func TestLXDWaitRemovesTheKeyOfARestrictedGuest(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance, guest := h.NewInstance(t), lab.NewMachine(t)
		run := h.await(t, instance, "--projects", h.NewProject(t), "--json")
		guest.Join(t, "--lxd-socket", instance.Socket).Expect(t, 0)
		result := run.Wait(t).Expect(t, 0)
		if wantUnseen(t, run.token, result); parseLXDMint(t, result).State != "joined" {
			t.Errorf("want joined from %v", result)
		}
		wantKeyGone(t, instance, tokenKey)
		wantTrusted(t, h.Server, run.token, guest.Out)
	})
}

func TestLXDWaitCancels(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
			instance := h.NewInstance(t)
			run := h.await(t, instance)
			run.signal(signal)
			wantFailure(t, run.Wait(t), exitUnreached, "was cancelled")
			h.wantNothingFor(t, instance.Name)
			wantKeyGone(t, instance, tokenKey)
		}
		instance, name := h.NewInstance(t), lab.UniqueName("client")
		timedOut := lab.Start(t, h.mintCommand("--instance", instance.Name, "--wait", "--timeout=10s", "--json"))
		wantFailure(t, h.mint(t, "--name", name, "--file", "token", "--wait", "--ttl=2s"), exitRefused, "expired")
		result := timedOut.Wait(t)
		wantFailure(t, result, exitUnreached, "was cancelled")
		if r := parseLXDMint(t, result); r.Error == nil || r.Error.Code != exitUnreached || exists(filepath.Join(h.desk.Dir, "token")) {
			t.Errorf("want no file, and the error in %v", result)
		}
		h.wantNothingFor(t, name)
		h.wantNothingFor(t, instance.Name)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestLXDWaitKeepsAGuestThatBeatsTheCancel(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance, pair := h.NewInstance(t), newPair(t)
		var once sync.Once
		run := h.through(t, func(r *http.Request) {
			if r.Method == http.MethodDelete && strings.HasPrefix(r.URL.Path, "/1.0/operations/") {
				once.Do(func() { h.Redeem(t, pair, lab.ParseToken(t, instance.Get(t, tokenKey))) })
			}
		}).await(t, instance)
		run.signal(syscall.SIGINT)
		run.Wait(t).Expect(t, 0)
		if got := h.Certificates(t, instance.Name); len(got) != 1 || got[0] != pair.Fingerprint(t) {
			t.Errorf("the server trusts %v", got)
		}
		wantKeyGone(t, instance, tokenKey)
	})
}

// The race is rare, so a second token stands in for it. The server is left as the race leaves it.
func TestLXDWaitRevokesADoubleSpend(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		run := h.await(t, instance)
		h.Redeem(t, newPair(t), h.MintFor(t, instance.Name))
		h.Redeem(t, newPair(t), run.token)
		wantFailure(t, run.Wait(t), exitRefused, "spent more than once", "2 clients", "revoked")
		h.wantNothingFor(t, instance.Name)
		wantKeyGone(t, instance, tokenKey)
	})
}

func TestLXDLookAndRevoke(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance, o := h.NewInstance(t), h.operator(t)
		empty := h.Contents(t)
		look := func(name string, state operator.State, ours bool) {
			t.Helper()
			if got, err := o.Look(t.Context(), name); err != nil || got.State != state || got.Ours != ours {
				t.Fatalf("want %s, got %+v and %v", state, got, err)
			}
		}
		look(instance.Name, operator.Expired, false)
		token := h.mintInto(t, instance)
		look(instance.Name, operator.Pending, true)
		h.Redeem(t, newPair(t), token)
		look(instance.Name, operator.Joined, true)
		for range 2 {
			lab.Must(t, o.Revoke(t.Context(), instance.Name))
			h.wantContents(t, empty)
		}

		h.mintInto(t, instance)
		h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
		look(instance.Name, operator.Orphaned, true)

		foreign := h.Trust(t, newPair(t))
		lab.Must(t, o.Revoke(t.Context(), foreign))
		look(foreign, operator.Joined, false)
	})
}
