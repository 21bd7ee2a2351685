package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The default folders are shared by the whole lab, so these tests are not parallel.
func TestLostJournalLeavesNoCredentials(t *testing.T) {
	nomad := newNomadLedger(t)
	for _, c := range []struct{ kind, token, secret string }{
		{"vault", sharedVault(t).Mint(t, "--policy", "default"), "/etc/tokenjoin/credentials/default/tokenjoin.token"},
		{"nomad", nomad.mint(t, nomad.address()).text(), "/etc/tokenjoin/credentials/default/tokenjoin.token"},
		{"consul", sharedConsul(t).newTicket(t).line, "/etc/consul.d/tokenjoin.token"},
		{"lxd", sharedServer(t, lab.LXD).Mint(t).Text(), ""},
	} {
		t.Run(c.kind, func(t *testing.T) {
			m := lab.NewMachine(t)
			m.Out = ""
			m.GiveToken(t, c.token)
			files := onlyJoin(t, m.Join(t, "--json").Expect(t, 0)).Files
			if c.secret == "" {
				c.secret = files[0]
			}
			dir := filepath.Dir(c.secret)
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			mine := lab.WriteFile(t, dir+"/mine", "mine")
			gone := []string{c.secret}
			if c.kind == "consul" {
				data := readJSON[item](t, dir+"/tokenjoin.json")["data_dir"].(string)
				gone = append(gone, lab.WriteFile(t, data+"/serf/local.keyring", "the agent's"))
			}
			lab.Must(t, os.RemoveAll(m.State))

			wantFailure(t, fromJournal(t, m, "leave"), exitLocal, gone...)
			result := fromJournal(t, m, "reset").Expect(t, 0)
			if slices.ContainsFunc(gone, exists) || !exists(mine) || !strings.Contains(result.Stdout, c.secret) {
				t.Errorf("%v is left after %v", contentsOf(t, dir), result)
			}
			fromJournal(t, m, "leave").Expect(t, 0)
		})
	}
}

func TestLostJournalAndTheConfigsPaths(t *testing.T) {
	a := withData(t, map[string]string{"key": "s3cr3t"})
	rendered := lab.WriteFile(t, a.Dir+"/app.conf", "defaults")
	lab.Must(t, os.Chmod(rendered, 0o644))
	config := lab.WriteFile(t, "/etc/tokenjoin/config.yaml",
		fmt.Sprintf(`joins: {default: {out: %s, files: [{path: %s, mode: "0644", template: "{{.data.key}}"}]}}`, a.Out, rendered))
	t.Cleanup(func() { _ = os.Remove(config) })
	fromJournal(t, a.Machine, "reset").Expect(t, 0)
	a.wantJoined(t, a.Join(t))
	lab.Must(t, os.Remove(a.State+"/default.json"))

	for range 2 {
		wantFailure(t, fromJournal(t, a.Machine, "reset"), exitLocal, rendered)
		if left := fmt.Sprint(contentsOf(t, a.Out)); strings.Contains(left, "s3cr3t") || !exists(rendered) {
			t.Fatalf("want only the rendered file to hold the secret, and not %s", left)
		}
	}
	lab.Must(t, os.Remove(rendered))
	if fromJournal(t, a.Machine, "reset").Expect(t, 0); len(contentsOf(t, a.Out)) != 0 {
		t.Errorf("%v is left", contentsOf(t, a.Out))
	}
}

func TestLostJournalSparesTheUsersKeyPair(t *testing.T) {
	m := lab.NewMachine(t)
	dir := m.Home + "/.config/lxc"
	installPair(t, dir, newPair(t))
	if fromJournal(t, m, "reset").Expect(t, 0); len(contentsOf(t, dir)) != 2 {
		t.Error("the user's own key pair was removed")
	}
}
