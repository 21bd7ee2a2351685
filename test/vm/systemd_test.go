//go:build vm

package vm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

func TestUnitIgnoresNoTokenAndDoesNotRetryARefusal(t *testing.T) {
	t.Parallel()
	c := machine{name: "refused", image: vm.Plain}.create(t)
	c.Boot(t)

	// A run that had waited for a token would have ended in a restart.
	equal(t, "the unit with no token", unitState(t, c.Shell, joinUnit, "ActiveState", "SubState", "NRestarts"),
		"ActiveState=active NRestarts=0 SubState=exited")
	packets := countPackets(t, c)
	c.Must(t, "systemctl", "restart", joinUnit)
	equal(t, "packets sent with no token", packets(), 0)
	equal(t, "state kept with no token", c.Run(t, "find", "/var/lib/tokenjoin", "-type", "f").Stdout, "")

	c.LXC(t, "config", "set", c.Name, tokenKey+"="+mint(t, "refused"))
	guest.Must(t, "lxc", "config", "trust", "revoke-token", "refused")
	// It looks like a token that a restart has lost, whose replacement the unit would await for two minutes.
	c.Push(t, units+joinUnit+".d/brief.conf", 0o644,
		[]byte("[Service]\nExecStart=\nExecStart=/usr/bin/tokenjoin join --if-present --timeout=15s\n"))
	c.Must(t, "systemctl", "daemon-reload")
	if c.Run(t, "systemctl", "restart", joinUnit).Code == 0 {
		t.Error("the unit started with a revoked token")
	}
	// A unit that is to be retried is in the substate auto-restart.
	equal(t, "the unit after a refusal", unitState(t, c.Shell, joinUnit, "SubState", "ExecMainStatus", "NRestarts"),
		"ExecMainStatus=4 NRestarts=0 SubState=failed")
}

// Only the guest has firmware, so here it is the machine that joins. LXD's tokens would not outlast its restart.
func TestCredentialsFromTheFirmware(t *testing.T) {
	token := mintConsul(t, "firmware")
	guest.Must(t, "sh", "-ec", `dpkg --install "$0"; sync`, debPackage(t))
	t.Cleanup(func() { guest.Must(t, "dpkg", "--purge", "tokenjoin") })

	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "credential")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	guest.PowerCut()
	if err := guest.PowerOn(
		"-smbios", "type=11,path="+file("io.systemd.credential:tokenjoin.token="+token),
		"-fw_cfg",
		"name=opt/io.systemd.credentials/tokenjoin.config,file="+file("joins: {default: {out: /srv/firmware}}"),
	); err != nil {
		t.Fatal(err)
	}

	if guest.Run(t, "systemctl", "start", joinUnit).Code != 0 {
		t.Fatal(guest.Must(t, "journalctl", "--boot", "--unit", joinUnit))
	}
	isConsulNode(t, guest.Shell, "/srv/firmware/tokenjoin.token", "firmware")
	contains(t, "status", guest.Must(t, "tokenjoin", "status"), "read-only")
}
