//go:build lab

package operator_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestTicketMintSaysWhatItGrants(t *testing.T) {
	e2e.InEachMode(t, func(t *testing.T, m e2e.TicketMode) {
		got := e2e.ParseGrants(t, lab.Exec(t, m.MintCommand("--json")))
		fields := map[string][]string{
			"--policy": got.Policies, "--node": {got.Node}, "--approle": {got.Role}, "--kv": {got.Path},
		}
		i := slices.IndexFunc(m.Flags, func(flag string) bool { _, ok := fields[flag]; return ok })
		asked := m.Flags[i+1]
		if got.Everything || !slices.Contains(fields[m.Flags[i]], asked) || !strings.Contains(got.Summary, asked) {
			t.Errorf("%v gave %+v", m.Flags, got)
		}
	})
}
