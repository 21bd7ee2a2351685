//go:build lab

package lxd_test

import (
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// What a real overload does is shown by the benchmark's fleet.
func TestLXDTokenIsHeldBackFromASlowServer(t *testing.T) {
	t.Parallel()
	server, m := lab.StartServer(t, lab.LXD), lab.NewMachine(t)
	proxy, token := lab.NewProxy(t, lab.FreeAddress(), server.Address), server.Mint(t)
	m.GiveToken(t, token.At(proxy.Address).Text())
	proxy.DropWhen(func(moment lab.Moment) bool {
		if moment == lab.BeforeReply {
			time.Sleep(400 * time.Millisecond)
		}
		return false
	})

	e2e.WantFailure(t, m.Join(t, "--timeout=5s"), e2e.ExitUnreached, "overloaded")
	if !server.Pending(t, token) {
		t.Fatal("the token was sent to a slow server")
	}
	proxy.DropWhen(nil)
	m.Join(t).Expect(t, 0)
}

// No query over this link can come back within the longest that a server is allowed.
func TestLXDTokenIsNotHeldBackFromADistantServer(t *testing.T) {
	t.Parallel()
	server, m := lab.StartServer(t, lab.LXD), lab.NewMachine(t)
	m.GiveToken(t, server.Mint(t).At(lab.Distant(t, server.Address, 2100*time.Millisecond)).Text())
	m.Join(t, "--timeout=90s").Expect(t, 0)
}
