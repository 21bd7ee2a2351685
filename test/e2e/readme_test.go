package e2e_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestTheReadmesCommandDeliversAToken(t *testing.T) {
	t.Parallel()
	command := regexp.MustCompile(`(?m)^lxc config trust add .*$`).FindString(lab.ReadFile(t, "../../README.md"))
	s, m := sharedServer(t, lab.LXD), lab.NewMachine(t)
	instance := inInstance(t, s, m)
	runOnHost(t, s, strings.ReplaceAll(command, "maas", instance.Name))
	m.Join(t, "--timeout=30s").Expect(t, 0)
	wantClientWorks(t, s, m.Out, "host:")
	wantKeyGone(t, instance, tokenKey)
}
