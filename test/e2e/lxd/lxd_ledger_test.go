//go:build lab

package lxd_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func onRecord(method string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return r.Method == method && strings.HasPrefix(r.URL.Path, "/1.0/profiles")
	}
}

func TestLXDMintThatAWholeJoinOvertakes(t *testing.T) {
	onOneOwnHost(t, lab.LXD, func(t *testing.T, h e2e.LXDHost) {
		slow := h.Meanwhile(t, onRecord(http.MethodPost), func() { h.JoinAndSweep(t, "web") })
		if result := slow.RunMint(t, "--name", "web").Expect(t, 0); result.Stdout != "" {
			t.Error("a name that has joined got another token")
		}
		h.WantNoted(t, "web")
	})
}

func TestLXDMintWhoseTokenIsSpentBeforeItEnds(t *testing.T) {
	onOneOwnHost(t, lab.Incus, func(t *testing.T, h e2e.LXDHost) {
		var noted atomic.Bool
		afterNoting := func(r *http.Request) bool { return noted.Swap(onRecord(http.MethodPut)(r)) }
		h.Meanwhile(t, afterNoting, func() { h.JoinAndSweep(t, "web") }).RunMint(t, "--name", "web").Expect(t, 0)
		h.WantNoted(t, "web")
	})
}

func TestLXDSweepsThatNoteOneClient(t *testing.T) {
	onOneOwnHost(t, lab.LXD, func(t *testing.T, h e2e.LXDHost) {
		h.Redeem(t, e2e.NewPair(t), h.Printed(t, "--name", "web"))
		slow := h.Meanwhile(t, onRecord(http.MethodPut), func() { h.Sweep(t) })
		if row := slow.Sweep(t)["web"]; row.State != "joined" || row.Action != "" {
			t.Errorf("got %+v", row)
		}
		h.WantNoted(t, "web")

		// Whoever takes the name after that client is not tokenjoin's.
		h.Revoke(t, "web")
		h.Redeem(t, e2e.NewPair(t), h.MintFor(t, "web"))
		h.WantSweep(t, map[string]string{"web": "revoked"})
		if clients := h.Certificates(t, "web"); len(clients) != 1 {
			t.Errorf("the namesake has %v", clients)
		}
	})
}
