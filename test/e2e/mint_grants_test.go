package e2e_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestTicketMintSaysWhatItGrants(t *testing.T) {
	inEachMode(t, func(t *testing.T, m ticketMode) {
		got := parseGrants(t, lab.Exec(t, m.mintCommand("--json")))
		fields := map[string][]string{
			"--policy": got.Policies, "--node": {got.Node}, "--approle": {got.Role}, "--kv": {got.Path},
		}
		i := slices.IndexFunc(m.flags, func(flag string) bool { _, ok := fields[flag]; return ok })
		asked := m.flags[i+1]
		if got.Everything || !slices.Contains(fields[m.flags[i]], asked) || !strings.Contains(got.Summary, asked) {
			t.Errorf("%v gave %+v", m.flags, got)
		}
	})
}
