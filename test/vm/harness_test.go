//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
	"github.com/tokenjoin/tokenjoin/test/vm/remote"
)

func TestGuestHasNoWayOut(t *testing.T) {
	if routes := guest.Must(t, "ip", "route", "show", "default"); routes != "" {
		t.Errorf("the guest has a default route: %s", routes)
	}
	// The virtio device ids of a disk and of a serial port.
	const disk, serial = "0x0002", "0x0003"
	devices := guest.Must(t, "sh", "-c", "sort /sys/bus/virtio/devices/*/device")
	equal(t, "virtio devices", strings.Fields(devices), []string{disk, serial})
	equal(t, "network cards", guest.Must(t, "find", "/sys/class/net", "-type", "l", "!", "-lname", "*/virtual/*"), "")
}

func TestContainerRunsCommandsAndLosesWhatItDidNotSync(t *testing.T) {
	c := guest.Launch(t, vm.Spec{Name: "power"})

	got := c.Start([]byte("input"), "sh", "-c", "cat; printf problem >&2; exit 7").Wait(t)
	equal(t, "result", got, remote.Result{Code: 7, Stdout: "input", Stderr: "problem"})

	c.Push(t, "/srv/new/file", 0o640, []byte("content"))
	equal(t, "pushed file", c.Must(t, "sh", "-c", "stat -c %a /srv/new/file; cat /srv/new/file"), "640\ncontent")

	if ids := strings.Fields(c.Must(t, "cat", "/proc/self/uid_map")); ids[1] == "0" {
		t.Errorf("root in the container is root on the host: uid_map is %q", ids)
	}

	// Keeps the periodic write-back from saving the second file by chance.
	guest.Must(t, "sh", "-ec", "mount -o remount,commit=300 /; sysctl vm.dirty_writeback_centisecs=0; sync")
	c.Must(t, "sh", "-ec", "cd /srv; rm -r new; echo kept >synced; sync synced .; echo lost >unsynced")

	guest.PowerCut()
	if err := guest.PowerOn(); err != nil {
		t.Fatal(err)
	}
	c.Boot(t)

	equal(t, "files after the cut", c.Must(t, "grep", "-r", "", "/srv"), "/srv/synced:kept")
}
