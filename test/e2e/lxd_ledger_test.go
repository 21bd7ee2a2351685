package e2e_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

// meanwhile returns the server as a remote, with a rival at work just before the first request that when accepts.
func (h lxdHost) meanwhile(t *testing.T, when func(*http.Request) bool, rival func()) lxdHost {
	var came atomic.Bool
	t.Cleanup(func() {
		if !came.Load() {
			t.Error("the rival's moment never came")
		}
	})
	return h.through(t, func(r *http.Request) {
		if when(r) && came.CompareAndSwap(false, true) {
			rival()
		}
	})
}

func onRecord(method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.HasPrefix(r.URL.Path, "/1.0/images/aliases")
	}
}

func (h lxdHost) joinAndSweep(t *testing.T, name string) {
	h.Redeem(t, newPair(t), h.printed(t, "--name", name))
	h.sweep(t)
}

// wantNoted checks that a name has one client and no token, and that the only record names that client.
func (h lxdHost) wantNoted(t *testing.T, name string) {
	t.Helper()
	records := h.Admin(t, "image", "alias", "list", "--project=tokenjoin", "--format=csv")
	clients, tokens := h.Certificates(t, name), h.PendingSecrets(t, name)
	if len(clients) != 1 || len(tokens) != 0 || strings.Count(records, "join-") != 1 || !strings.Contains(records, clients[0]) {
		t.Errorf("%s has the clients %v and %d tokens, and the ledger is\n%s", name, clients, len(tokens), records)
	}
}

func TestLXDMintThatAWholeJoinOvertakes(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		slow := h.meanwhile(t, onRecord(http.MethodPost), func() { h.joinAndSweep(t, "web") })
		if result := slow.mint(t, "--name", "web").Expect(t, 0); result.Stdout != "" {
			t.Error("a name that has joined got another token")
		}
		h.wantNoted(t, "web")
	})
}

func TestLXDMintWhoseTokenIsSpentBeforeItEnds(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		var noted atomic.Bool
		afterNoting := func(r *http.Request) bool { return noted.Swap(onRecord(http.MethodPut)(r)) }
		h.meanwhile(t, afterNoting, func() { h.joinAndSweep(t, "web") }).mint(t, "--name", "web").Expect(t, 0)
		h.wantNoted(t, "web")
	})
}

func TestLXDSweepsThatNoteOneClient(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		h.Redeem(t, newPair(t), h.printed(t, "--name", "web"))
		slow := h.meanwhile(t, onRecord(http.MethodPut), func() { h.sweep(t) })
		if row := slow.sweep(t)["web"]; row.State != "joined" || row.Action != "" {
			t.Errorf("got %+v", row)
		}
		h.wantNoted(t, "web")

		// Whoever takes the name after that client is not tokenjoin's.
		h.Revoke(t, "web")
		h.Redeem(t, newPair(t), h.MintFor(t, "web"))
		h.wantSweep(t, map[string]string{"web": "expired"})
		if clients := h.Certificates(t, "web"); len(clients) != 1 {
			t.Errorf("the namesake has %v", clients)
		}
	})
}
