//go:build lab

package life_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The default folders are shared by the whole lab, so these tests are not parallel.
func TestLostJournalLeavesNoCredentials(t *testing.T) {
	nomad := e2e.NewNomadLedger(t)
	for _, c := range []struct{ kind, token, secret string }{
		{"vault", e2e.SharedVault(t).
			Mint(t, "--policy", "default"), "/etc/tokenjoin/credentials/default/tokenjoin.token"},
		{"nomad", nomad.Mint(t, nomad.Address()).Text(), "/etc/tokenjoin/credentials/default/tokenjoin.token"},
		{"consul", e2e.SharedConsul(t).NewTicket(t).Line, "/etc/consul.d/tokenjoin.token"},
		{"lxd", e2e.SharedServer(t, lab.LXD).Mint(t).Text(), ""},
	} {
		t.Run(c.kind, func(t *testing.T) {
			m := lab.NewMachine(t)
			m.Out = ""
			m.GiveToken(t, c.token)
			files := e2e.OnlyJoin(t, m.Join(t, "--json").Expect(t, 0)).Files
			if c.secret == "" {
				c.secret = files[0]
			}
			dir := filepath.Dir(c.secret)
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			mine := lab.WriteFile(t, dir+"/mine", "mine")
			gone := []string{c.secret}
			if c.kind == "consul" {
				data := e2e.ReadJSON[e2e.Item](t, dir+"/tokenjoin.json")["data_dir"].(string)
				gone = append(gone, lab.WriteFile(t, data+"/serf/local.keyring", "the agent's"))
			}
			lab.Must(t, os.RemoveAll(m.State))

			e2e.WantFailure(t, e2e.FromJournal(t, m, "leave"), e2e.ExitLocal, gone...)
			result := e2e.FromJournal(t, m, "reset").Expect(t, 0)
			if slices.ContainsFunc(gone, e2e.Exists) || !e2e.Exists(mine) ||
				!strings.Contains(result.Stdout, c.secret) {
				t.Errorf("%v is left after %v", e2e.ContentsOf(t, dir), result)
			}
			e2e.FromJournal(t, m, "leave").Expect(t, 0)
		})
	}
}

func TestLostJournalAndTheConfigsPaths(t *testing.T) {
	a := e2e.WithData(t, map[string]string{"key": "s3cr3t"})
	rendered := lab.WriteFile(t, a.Dir+"/app.conf", "defaults")
	lab.Must(t, os.Chmod(rendered, 0o644))
	config := lab.WriteFile(t, "/etc/tokenjoin/config.yaml",
		fmt.Sprintf(`joins: {default: {out: %s, files: [{path: %s, mode: "0644", template: "{{.data.key}}"}]}}`, a.Out,
			rendered))
	t.Cleanup(func() { _ = os.Remove(config) })
	e2e.FromJournal(t, a.Machine, "reset").Expect(t, 0)
	a.WantJoined(t, a.Join(t))
	lab.Must(t, os.Remove(a.State+"/default.json"))

	for range 2 {
		e2e.WantFailure(t, e2e.FromJournal(t, a.Machine, "reset"), e2e.ExitLocal, rendered)
		if left := fmt.Sprint(e2e.ContentsOf(t, a.Out)); strings.Contains(left, "s3cr3t") || !e2e.Exists(rendered) {
			t.Fatalf("want only the rendered file to hold the secret, and not %s", left)
		}
	}
	lab.Must(t, os.Remove(rendered))
	if e2e.FromJournal(t, a.Machine, "reset").Expect(t, 0); len(e2e.ContentsOf(t, a.Out)) != 0 {
		t.Errorf("%v is left", e2e.ContentsOf(t, a.Out))
	}
}

func TestLostJournalSparesTheUsersKeyPair(t *testing.T) {
	m := lab.NewMachine(t)
	dir := m.Home + "/.config/lxc"
	e2e.InstallPair(t, dir, e2e.NewPair(t))
	if e2e.FromJournal(t, m, "reset").Expect(t, 0); len(e2e.ContentsOf(t, dir)) != 2 {
		t.Error("the user's own key pair was removed")
	}
}
