//go:build lab

package life_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestDeletedConsulLoginIsMadeAgain(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	for ttl, idle := range map[string]string{"0s": "nothing-to-renew", "1h": "not-due"} {
		m := c.LoggedInFor(t, ttl)
		wantIdle(t, m.Machine, idle)
		deleteAgentToken(t, c, e2e.HeldToken(t, m.Machine))
		m.Status(t, "--verify").Expect(t, e2e.ExitRefused)
		result := e2e.Tend(t, m.Machine, "renew", "--force")
		e2e.WantRenewal(t, result, "renewed")
		c.WantLoggedIn(t, m, result)
		wantNoSteps(t, m.Machine)
	}
}

func TestRefusedConsulTicketDoesNotBlockTheLogin(t *testing.T) {
	t.Parallel()
	c, path := e2e.SharedConsul(t), filepath.Join(lab.Dir(t), "jwt")
	m := c.NewLogin(t, c.Servers[0].HTTPS(), "method: "+c.NewAuthMethod(t, c.Signer)+", jwt_file: "+path)
	lab.WriteFile(t, path, m.Jwt)
	k := c.ReadTicket(t, m.Node, c.Mint(t, m.Node))
	k.Revoke(t)
	m.GiveToken(t, k.Line)
	for range 2 {
		c.WantLoggedIn(t, m, m.Join(t))
	}
}

func TestVanishedConsulTicketDoesNotBlockTheLogin(t *testing.T) {
	t.Parallel()
	c, path := e2e.SharedConsul(t), filepath.Join(lab.Dir(t), "jwt")
	front := c.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/txn" {
			w.WriteHeader(http.StatusBadGateway)
		}
		return r.URL.Path == "/v1/txn"
	})
	m := c.NewLogin(t, front, "method: "+c.NewAuthMethod(t, c.Signer)+", jwt_file: "+path)
	lab.WriteFile(t, path, m.Jwt)
	file := m.GiveToken(t, c.Mint(t, m.Node, "--address", front))
	m.Join(t, e2e.Once).Expect(t, e2e.ExitUnreached)
	lab.Must(t, os.Remove(file))
	c.WantLoggedIn(t, m, m.Join(t, e2e.Once))
}

// The machine's clock is put forward, and the server is made to forget the token as it would by then.
func TestJoinPastTheExpiryOfAConsulLogin(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	later := lab.Trace{Skew: 2 * time.Hour}
	m := c.LoggedInFor(t, "1h")
	deleteAgentToken(t, c, e2e.HeldToken(t, m.Machine))
	c.WantLoggedIn(t, m, later.Run(t, m.JoinCommand()).Result)

	methods := regexp.MustCompile(`method: [^,]+`)
	byJWT := c.NewLogin(t, c.Servers[0].HTTPS(), methods.FindString(lab.ReadFile(t, m.Flags[1])))
	byJWT.GiveToken(t, byJWT.Jwt)
	byJWT.Join(t).Expect(t, 0)
	deleteAgentToken(t, c, e2e.HeldToken(t, byJWT.Machine))
	later.Run(t, byJWT.JoinCommand()).Expect(t, e2e.ExitRefused)
}

func TestJoinPastTheExpiryOfANomadToken(t *testing.T) {
	t.Parallel()
	n := e2e.SharedNomadCluster(t)
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--token-ttl", "10s"))
	expires := e2e.OnlyTended(t, m.Join(t, "--json").Expect(t, 0)).Expires
	time.Sleep(time.Until(expires.Add(time.Second))) // the server's clock cannot be set
	m.Join(t).Expect(t, e2e.ExitRefused)
}
