//go:build lab

package life_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func wantNowhere(t *testing.T, dir string, secrets ...string) {
	t.Helper()
	for path, state := range e2e.Tree(t, dir) {
		for i, secret := range secrets {
			if strings.Contains(state.Content, secret) {
				t.Errorf("%s holds secret %d", path, i)
			}
		}
	}
}

func TestConsulFolderMoves(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	gossipKey := strings.TrimSpace(lab.ReadFile(t, c.GossipKeyFile))
	for _, end := range []string{"reset", "leave"} {
		t.Run(end, func(t *testing.T) {
			m := c.NewTicket(t).Given(t).Machine
			old, data := m.Out, filepath.Join(m.Dir, "data")
			lab.Must(t, os.MkdirAll(filepath.Join(data, "serf"), 0o700))
			lab.Must(t, os.MkdirAll(old, 0o700))
			lab.WriteFile(t, filepath.Join(old, "own.hcl"), fmt.Sprintf("data_dir = %q", data))
			m.Join(t).Expect(t, 0)
			token := e2e.HeldToken(t, m)
			keyring := lab.WriteFile(t, filepath.Join(data, "serf", "local.keyring"), `["`+gossipKey+`"]`)

			m.Out = filepath.Join(m.Dir, "moved")
			m.Join(t).Expect(t, 0)
			wantNowhere(t, old, token, gossipKey)
			wantNoSteps(t, m)
			dropIn := lab.ReadFile(t, filepath.Join(m.Out, "tokenjoin.json"))
			if !e2e.Exists(keyring) || !strings.Contains(dropIn, data) {
				t.Error("the agent has lost its state")
			}
			m.Status(t, "--verify").Expect(t, 0)

			// The name then goes to a token of another kind, in yet another folder.
			n := e2e.SharedNomadCluster(t)
			m.Out = filepath.Join(m.Dir, "nomad")
			m.GiveToken(t, n.Mint(t, "--policy", n.Policy))
			m.Join(t).Expect(t, 0)
			other := e2e.HeldToken(t, m)
			lab.Exec(t, m.Command(end, "--state-dir", m.State)).Expect(t, 0)
			wantNowhere(t, m.Dir, token, gossipKey, other)
		})
	}
}

func TestAutoConfigFolderMoves(t *testing.T) {
	t.Parallel()
	m := e2e.SharedConsul(t).NewAutoConfigured(t)
	m.WantErased(t, m.JoinAndStartAgent(t))
	m.Agent.Stop()
	old := m.Out
	m.Out = filepath.Join(m.Dir, "moved")
	m.Join(t).Expect(t, 0)
	m.Status(t, "--verify").Expect(t, 0)
	if left, _ := filepath.Glob(filepath.Join(old, "tokenjoin*")); len(left) > 0 {
		t.Errorf("the old folder holds %v", left)
	}
}

func TestNomadFoldersMove(t *testing.T) {
	t.Parallel()
	n := e2e.SharedNomadCluster(t)
	w := n.NewWorker(t, "")
	w.JoinWith(t, n.Mint(t, "--node", w.Node))
	w.Agent.Stop()
	runner, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy))
	runner.Join(t).Expect(t, 0)
	for m, secret := range map[*lab.Machine]string{
		w.Machine: lab.ReadFile(t, w.Own("secret-id")), runner: e2e.HeldToken(t, runner),
	} {
		old := m.Out
		m.Out = filepath.Join(m.Dir, "moved")
		m.Join(t).Expect(t, 0)
		m.Status(t, "--verify").Expect(t, 0)
		if left, _ := filepath.Glob(filepath.Join(old, "tokenjoin*")); len(left) > 0 {
			t.Errorf("the old folder holds %v", left)
		}
		wantNoSteps(t, m)
		e2e.Tend(t, m, "leave").Expect(t, 0)
		wantNowhere(t, m.Dir, secret)
	}
}
