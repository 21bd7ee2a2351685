//go:build lab

package operator_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestWaitReturnsOnceTheMachineHasJoined(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		w := m.StartWait(t, "--json")
		w.Instance.Set(t, "user.other", "kept")
		m.Join(t, w.Line)
		if result := w.End(t).
			Expect(t, 0); !strings.Contains(result.Stdout, `"joined"`) || w.Instance.Get(t, "user.other") != "kept" {
			t.Errorf("want the state, and other keys kept, after %v", result)
		}
	})
}

// A guest cannot remove the key, so it is the waiting operator who completes the erasure.
func TestWaitForAMachineThatReadsItsOwnKey(t *testing.T) {
	t.Parallel()
	for _, m := range []e2e.TicketMode{e2e.SharedTicketServers.ConsulTicket(t), e2e.SharedTicketServers.VaultToken(t),
		e2e.SharedTicketServers.NomadToken(t)} {
		w, guest := m.StartWait(t), lab.NewMachine(t)
		guest.Flags = []string{"--lxd-socket", w.Instance.Socket}
		guest.Join(t).Expect(t, 0)
		w.End(t).Expect(t, 0)
		e2e.WantCopy(t, guest.Join(t, "--json").Expect(t, 0), "erased")
		guest.Status(t, "--verify").Expect(t, 0)
	}
}

func TestWaitThatIsCutShortCancelsTheTicket(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		for _, interrupt := range []bool{true, false} {
			var w e2e.TicketWait
			if interrupt {
				if w = m.StartWait(t); m.Made != nil && len(m.Made(t)) == 0 {
					t.Fatal("the server holds nothing to cancel")
				}
				lab.Must(t, w.Cmd.Process.Signal(os.Interrupt))
			} else {
				w = m.StartWait(t, "--timeout=4s")
			}
			if m.Made == nil {
				e2e.WantFailure(t, w.End(t), e2e.ExitUnreached, "cannot be cancelled")
				continue
			}
			e2e.WantFailure(t, w.End(t), e2e.ExitUnreached, "was cancelled")
			m.WantCancelled(t, w.Line)
		}
	})
}

func TestWaitLeavesNothingOnTheServer(t *testing.T) {
	for _, c := range []struct {
		e2e.TicketMode
		objects func(lab.T) []string
	}{
		{otherTicketServers.ConsulTicket(t), otherTicketServers.Consul(t).Objects},
		{otherTicketServers.NomadToken(t), otherTicketServers.Nomad(t).Objects},
	} {
		before, w := c.objects(t), c.StartWait(t)
		during := c.objects(t)
		lab.Must(t, w.Cmd.Process.Signal(os.Interrupt))
		if w.End(t); !slices.Equal(c.objects(t), before) || len(during) < len(before)+3 {
			t.Errorf("the server held %v, then %v, and now %v", before, during, c.objects(t))
		}
	}
}

// Vault drops a wrapping token at its expiry, and keeps what it wrapped.
func TestWaitEndsWhatAnExpiringVaultTicketWrapped(t *testing.T) {
	t.Parallel()
	m := e2e.SharedTicketServers.VaultToken(t)
	w := m.StartWait(t, "--ttl=6s")
	e2e.WantFailure(t, w.End(t), e2e.ExitRefused, "expired")
	m.WantCancelled(t, w.Line)
}

func TestWaitWithoutRightsDeliversNothing(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		file := filepath.Join(lab.Dir(t), "token")
		result := lab.Exec(t, m.With(m.TokenVariable+"=").MintCommand("--file", file, "--wait"))
		if e2e.WantFailure(t, result, e2e.ExitRefused, "token"); e2e.Exists(file) ||
			m.Made != nil && len(m.Made(t)) > 0 {
			t.Errorf("something is left after %v", result)
		}
	})
}
