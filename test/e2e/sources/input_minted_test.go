//go:build lab

package sources_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMintOutputServesAsATokenFile(t *testing.T) {
	h := e2e.HostOf(t, e2e.SharedServer(t, lab.LXD))
	for _, flags := range []string{"--json", "--cloud-config", "--json --cloud-config"} {
		t.Run(flags, func(t *testing.T) {
			m := lab.NewMachine(t)
			args := append(strings.Fields(flags), "--name", lab.UniqueName("client"))
			output := h.RunMint(t, args...).Expect(t, 0).Stdout
			text := regexp.MustCompile(`eyJ[\w+/=]+`).FindString(output)
			inspect := m.Command("inspect")
			inspect.Stdin = strings.NewReader(output)
			lab.Exec(t, inspect).Expect(t, 0)

			path := m.GiveToken(t, output)
			e2e.WantCopy(t, m.Join(t, "--json").Expect(t, 0), "erased")
			e2e.WantTrusted(t, e2e.SharedServer(t, lab.LXD), lab.ParseToken(t, text), m.Out)
			left := regexp.MustCompile(`REDACTED_+`).ReplaceAllString(lab.ReadFile(t, path), "")
			if want := strings.ReplaceAll(output, text, ""); left != want {
				t.Errorf("the file has %q beside the mark, want %q", left, want)
			}
			m.Join(t).Expect(t, 0)
		})
	}
}

func TestMisnamedInstanceKeysAreNamed(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	instance := s.NewInstance(t)
	keys := map[string]string{"user.Tokenjoin_token": "hush", "cloud-init.user-data": userDataWith("hush")}
	for key, value := range keys {
		instance.Set(t, key, value)
	}
	result := m.Join(t, e2e.Briefly, "--lxd-socket", instance.Socket)
	for key := range keys {
		e2e.WantFailure(t, result, e2e.ExitNoToken, key)
	}
}
