//go:build lab

package compat_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The released journal does not tell a flag's address from the config's.
func TestReleasedJoinFollowsANewAddressAndKeepsItsFlag(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	flagged, next := lab.NewProxy(t, lab.FreeAddress(), s.Address), lab.NewProxy(t, lab.FreeAddress(), s.Address)
	const config = "joins: {default: {addresses: [%q], lxd: {fingerprint: %q}}}"
	token := s.Mint(t).At()
	m.GiveToken(t, token.Text())
	m.GiveConfig(t, fmt.Sprintf(config, lab.FreeAddress(), token.Fingerprint))
	lab.Exec(t, released.command(t, m, m.JoinCommand("--address", flagged.Address).Args[1:]...)).Expect(t, 0)

	for _, flags := range [][]string{nil, {"--address", flagged.Address}} {
		if run := (lab.Trace{}).Run(t, m.JoinCommand(flags...)); run.Exit != 0 || len(run.Steps) > 0 {
			t.Errorf("want nothing done, got %v from %v", run.Steps, run.Result)
		}
	}
	m.GiveConfig(t, fmt.Sprintf(config, next.Address, token.Fingerprint))
	m.Join(t).Expect(t, 0)
	if remotes := lab.ReadFile(t, m.Out+"/config.yml"); !strings.Contains(remotes, next.Address) {
		t.Errorf("want %s in\n%s", next.Address, remotes)
	}
	e2e.WantTrusted(t, s, token, m.Out)
}
