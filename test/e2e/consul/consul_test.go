//go:build lab

package consul_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulContract(t *testing.T) {
	t.Parallel()
	target := e2e.ConsulTarget{ConsulCluster: e2e.SharedConsul(t)}
	t.Run("file", e2e.Contract{Target: target, Deliver: e2e.ByFile}.Run)

	t.Run("key", func(t *testing.T) {
		// A Consul token gives no right to edit the instance, so the key is dealt with once it is reported as
		// read-only.
		c := e2e.Contract{Target: target, Deliver: func(t *testing.T, m *lab.Machine, token string) func() bool {
			instance := e2e.InInstance(t, e2e.SharedServer(t, lab.LXD), m)
			instance.Set(t, e2e.TokenKey, token)
			return func() bool {
				joins := e2e.ParseReport(t, m.Status(t, "--json", "--lxd-socket", instance.Socket)).Joins
				return instance.Get(t, e2e.TokenKey) == token &&
					!slices.ContainsFunc(joins, func(j e2e.JoinReport) bool {
						return len(j.Copies) == 1 && j.Copies[0].State == "read-only" &&
							strings.Contains(j.Copies[0].Command, "unset")
					})
			}
		}}
		for name, guarantee := range map[string]func(*testing.T){
			"second run makes no connection":  c.SecondRunIsOffline,
			"reply lost and server gone":      c.ReplyLost,
			"spent token is refused and left": c.SpentToken,
			"wrong server is sent nothing":    c.WrongServer,
			"waits for the network":           c.WaitsForNetwork,
			"check spends and writes nothing": c.CheckIsHarmless,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				guarantee(t)
			})
		}
	})
}
