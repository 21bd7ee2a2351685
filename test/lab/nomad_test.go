//go:build lab

package lab_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestNomadServersFormACluster(t *testing.T) {
	n := lab.StartNomad(t, lab.NomadOptions{Servers: 3})
	members := lab.Exec(t, n.AdminCommand(t, "server", "members")).Expect(t, 0).Stdout
	if strings.Count(members, "alive") != 3 || !strings.Contains(members, n.Leader(t).IP) {
		t.Errorf("want three servers, of which one leads, in\n%s", members)
	}
}
