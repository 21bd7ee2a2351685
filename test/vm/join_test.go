//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

func TestJoinWithNothingButAToken(t *testing.T) {
	t.Parallel()
	token := mint(t, "maas")
	c := launch(t, vm.Spec{Name: "first", Config: map[string]string{
		tokenKey:           token,
		"user.note":        "two lines,\n\"quotes\" and ünicode",
		"limits.processes": "500",
	}})
	before := c.Instance(t)
	packets := countPackets(t, c)

	first := c.Run(t, "tokenjoin")
	if first.Code != 0 {
		t.Fatalf("tokenjoin: %+v", first)
	}
	if strings.Contains(first.Stdout+first.Stderr, token) {
		t.Error("tokenjoin printed the token")
	}
	if packets() == 0 {
		t.Fatal("the counter missed the packets of the join")
	}

	seesItself(t, c)
	equal(t, "default remote", c.Must(t, "lxc", "remote", "get-default"), "host")
	equal(t, "lxc config get", c.LXC(t, "config", "get", c.Name, tokenKey), "")
	onlyRemoved(t, c, before, tokenKey)
	equal(t, "token still live", live(t, "maas"), false)

	sent := packets()
	c.Must(t, "tokenjoin")
	status := joins(t, c.Run(t, "tokenjoin", "status", "--json"), "default")["default"]
	equal(t, "packets sent after the join", packets()-sent, 0)
	equal(t, "certificates", trusted(t, "maas"), 1)

	status.onlyCopy(t, "erased")
	contains(t, "files", strings.Join(status.Files, " "), "client.key")
	c.Must(t, append([]string{"ls"}, status.Files...)...)
}

func TestNamedJoinNeedsNoConfig(t *testing.T) {
	t.Parallel()
	const key = "user.tokenjoin.backup.token"
	c := launch(t, vm.Spec{Name: "named", Config: map[string]string{key: mint(t, "named")}})
	before := c.Instance(t)

	joins(t, c.Run(t, "tokenjoin", "--json"), "backup")["backup"].onlyCopy(t, "erased")

	seesItself(t, c)
	onlyRemoved(t, c, before, key)
}

func TestConfigKeySetsSourceFolderAndOwner(t *testing.T) {
	t.Parallel()
	const out = "/home/maas/snap/lxd/common/config"
	c := launch(t, vm.Spec{Name: "configured", Config: map[string]string{
		"user.maas_token":            mint(t, "configured-maas"),
		"user.tokenjoin.audit.token": mint(t, "configured-audit"),
		"user.tokenjoin.config": `
joins:
  maas:
    source: {lxd: user.maas_token}
    out: ` + out + `
    owner: maas
  audit:
    out: /srv/audit
`,
	}})
	c.Must(t, "useradd", "--create-home", "maas")
	before := c.Instance(t)

	for _, join := range joins(t, c.Run(t, "tokenjoin", "--json"), "maas", "audit") {
		join.onlyCopy(t, "erased")
	}

	equal(t, "the key", c.Must(t, "stat", "-c", "%U %a", out+"/client.key"), "maas 600")
	equal(t, "in the home of maas, but not theirs", c.Must(t, "find", "/home/maas", "!", "-user", "maas"), "")
	seesItself(t, c, "runuser", "-u", "maas", "--", "env", "LXD_CONF="+out)
	seesItself(t, c, "env", "LXD_CONF=/srv/audit")
	equal(t, "certificates", trusted(t, "configured-maas", "configured-audit"), 2)
	onlyRemoved(t, c, before, "user.maas_token", "user.tokenjoin.audit.token")
}

func TestWaitsForAKeySetAfterBoot(t *testing.T) {
	t.Parallel()
	c := launch(t, vm.Spec{Name: "late"})
	waiting := c.Start(nil, "sh", "-c", "tokenjoin --timeout 5m --json 2>/run/progress")
	c.Until(t, "test", "-s", "/run/progress")
	// A connection that stays open is the events stream.
	c.Until(t, "sh", "-c", `ss -Hxp state established | grep -q '"tokenjoin"'`)

	c.LXC(t, "config", "set", c.Name, "user.unrelated=1")
	c.LXC(t, "config", "set", c.Name, tokenKey+"="+mint(t, "late"))

	joins(t, waiting.Wait(t), "default")["default"].onlyCopy(t, "erased")
	seesItself(t, c)
	equal(t, "lxc config get", c.LXC(t, "config", "get", c.Name, tokenKey), "")
}

func TestFreshTokenForAJoinedContainerIsNotLeftLive(t *testing.T) {
	t.Parallel()
	c := launch(t, vm.Spec{Name: "twice", Config: map[string]string{tokenKey: mint(t, "twice-first")}})
	c.Must(t, "tokenjoin")
	c.LXC(t, "config", "set", c.Name, tokenKey+"="+mint(t, "twice-second"))
	equal(t, "token live before the run", live(t, "twice-second"), true)
	before := c.Instance(t)

	joins(t, c.Run(t, "tokenjoin", "--json"), "default")

	equal(t, "token still live", live(t, "twice-second"), false)
	equal(t, "certificates", trusted(t, "twice-first", "twice-second"), 1)
	onlyRemoved(t, c, before, tokenKey)
	seesItself(t, c)
}
