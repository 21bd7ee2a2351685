package e2e_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// onHost returns the same mode for an operator who also has that LXD.
func (m ticketMode) onHost(t *testing.T, host *lab.Server) ticketMode {
	return m.with(host.AdminCommand(t).Env...)
}

func (m ticketMode) key() string { return "user.tokenjoin." + m.kind + ".token" }

// A ticketWait is a `mint --wait` that has delivered to an instance, and is waiting.
type ticketWait struct {
	ticketMode
	instance *lab.Instance
	cmd      *exec.Cmd
	run      *lab.Process
	line     string
}

func (m ticketMode) startWait(t *testing.T, flags ...string) ticketWait {
	t.Helper()
	host := sharedServer(t, lab.LXD)
	w := ticketWait{ticketMode: m, instance: host.NewInstance(t)}
	w.cmd = m.onHost(t, host).mintCommand(append([]string{"--instance", w.instance.Name, "--wait"}, flags...)...)
	w.run = lab.Start(t, w.cmd)
	lab.Eventually(t, func() error {
		running := w.run.Running()
		if w.line = w.instance.Get(t, m.key()); w.line != "" && strings.Contains(w.run.Stderr(), "waiting for") {
			return nil
		} else if !running {
			t.Fatalf("did not wait: %v", w.run.Wait(t))
		}
		return errors.New("nothing is delivered")
	})
	return w
}

func (w ticketWait) end(t *testing.T) lab.Result {
	t.Helper()
	result := w.run.Wait(t)
	if w.wantNoSecret(t, w.line, result); w.instance.Get(t, w.key()) != "" {
		t.Errorf("the key is still set after %v", result)
	}
	return result
}

func TestWaitReturnsOnceTheMachineHasJoined(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		w := m.startWait(t, "--json")
		w.instance.Set(t, "user.other", "kept")
		m.join(t, w.line)
		if result := w.end(t).Expect(t, 0); !strings.Contains(result.Stdout, `"joined"`) || w.instance.Get(t, "user.other") != "kept" {
			t.Errorf("want the state, and other keys kept, after %v", result)
		}
	})
}

// A guest cannot remove the key, so it is the waiting operator who completes the erasure.
func TestWaitForAMachineThatReadsItsOwnKey(t *testing.T) {
	t.Parallel()
	for _, m := range []ticketMode{sharedTicketServers.consulTicket(t), sharedTicketServers.vaultToken(t), sharedTicketServers.nomadToken(t)} {
		w, guest := m.startWait(t), lab.NewMachine(t)
		guest.Flags = []string{"--lxd-socket", w.instance.Socket}
		guest.Join(t).Expect(t, 0)
		w.end(t).Expect(t, 0)
		wantCopy(t, guest.Join(t, "--json").Expect(t, 0), "erased")
		guest.Status(t, "--verify").Expect(t, 0)
	}
}

func TestWaitThatIsCutShortCancelsTheTicket(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		for _, interrupt := range []bool{true, false} {
			var w ticketWait
			if interrupt {
				if w = m.startWait(t); m.made != nil && len(m.made(t)) == 0 {
					t.Fatal("the server holds nothing to cancel")
				}
				lab.Must(t, w.cmd.Process.Signal(os.Interrupt))
			} else {
				w = m.startWait(t, "--timeout=4s")
			}
			if m.made == nil {
				wantFailure(t, w.end(t), exitUnreached, "cannot be cancelled")
				continue
			}
			wantFailure(t, w.end(t), exitUnreached, "was cancelled")
			m.wantCancelled(t, w.line)
		}
	})
}

func TestWaitLeavesNothingOnTheServer(t *testing.T) {
	for _, c := range []struct {
		ticketMode
		objects func(lab.T) []string
	}{
		{otherTicketServers.consulTicket(t), otherTicketServers.consul(t).Objects},
		{otherTicketServers.nomadToken(t), otherTicketServers.nomad(t).Objects},
	} {
		before, w := c.objects(t), c.startWait(t)
		during := c.objects(t)
		lab.Must(t, w.cmd.Process.Signal(os.Interrupt))
		if w.end(t); !slices.Equal(c.objects(t), before) || len(during) < len(before)+3 {
			t.Errorf("the server held %v, then %v, and now %v", before, during, c.objects(t))
		}
	}
}

// Vault drops a wrapping token at its expiry, and keeps what it wrapped.
func TestWaitEndsWhatAnExpiringVaultTicketWrapped(t *testing.T) {
	t.Parallel()
	m := sharedTicketServers.vaultToken(t)
	w := m.startWait(t, "--ttl=6s")
	wantFailure(t, w.end(t), exitRefused, "expired")
	m.wantCancelled(t, w.line)
}

func TestWaitWithoutRightsDeliversNothing(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		file := filepath.Join(lab.Dir(t), "token")
		result := lab.Exec(t, m.with(m.tokenVariable+"=").mintCommand("--file", file, "--wait"))
		if wantFailure(t, result, exitRefused, "token"); exists(file) || m.made != nil && len(m.made(t)) > 0 {
			t.Errorf("something is left after %v", result)
		}
	})
}
