//go:build vm

package vm_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

// Every change is made on the host. The test enters the container only to look, and never runs tokenjoin there.
// It moves and restarts the host's LXD, so it runs alone.
func TestContainerFollowsEveryChangeOnTheHost(t *testing.T) {
	const name, first, second = "follower", "follower-a", "follower-b"
	newProject(t, first)
	newProject(t, second)
	c := machine{name: name, image: vm.Plain}.create(t)
	guest.Must(t, "systemctl", "--root", vm.Root(name), "enable", "tokenjoin-watch.service")
	c.Boot(t)

	operate := func(args ...string) string {
		t.Helper()
		return guest.Must(t, slices.Concat([]string{packagedBinary(t)}, args)...)
	}
	lxcList := []string{"env", "HOME=/root", "lxc", "list"}
	fingerprint := func() string { return listed(t, name).Fingerprint }

	operate("mint", "lxd", "--instance", name, "--projects", first, "--wait")
	c.Until(t, lxcList...)
	joined := fingerprint()

	t.Log("other rights, which leave out the remote's project")
	operate("mint", "lxd", "--instance", name, "--projects", second, "--update")
	c.Until(t, lxcList...)
	c.Must(t, append(lxcList, "--project", second)...)
	if c.Run(t, append(lxcList, "--project", first)...).Code == 0 {
		t.Error("the client may still use its first project")
	}

	t.Log("a new address")
	guest.Must(t, "lxc", "config", "set", "core.https_address", ":9443")
	t.Cleanup(func() { guest.Must(t, "lxc", "config", "set", "core.https_address", ":8443") })
	equal(t, "lxc works before the announcement", c.Run(t, lxcList...).Code == 0, false)
	operate("announce", "lxd")
	c.Until(t, lxcList...)

	t.Log("a new server certificate")
	guest.Must(t, "sh", "-ec", "rm /var/lib/lxd/server.crt /var/lib/lxd/server.key; systemctl restart lxd.service")
	equal(t, "lxc works before the announcement", c.Run(t, lxcList...).Code == 0, false)
	operate("announce", "lxd")
	c.Until(t, lxcList...)
	equal(t, "the client's certificate", fingerprint(), joined)

	t.Log("a rotation")
	operate("mint", "lxd", "--instance", name, "--rotate", "--wait")
	c.Must(t, lxcList...)
	equal(t, "the certificate was replaced", fingerprint() != joined, true)
	equal(t, "certificates after the rotation", trusted(t, name), 1)

	t.Log("a copy")
	clone := guest.Create(t, vm.Spec{Name: name + "-copy", CopyOf: name})
	equal(t, "the copies", listed(t, name).Copies, []string{clone.Name})

	t.Log("a revocation, and a new mint")
	operate("revoke", "lxd", name)
	equal(t, "lxc works after the revocation", c.Run(t, lxcList...).Code == 0, false)
	// The image masks timers.target, so the test stands in for the timer.
	equal(t, "the timer's run succeeds", c.Run(t, "systemctl", "start", "tokenjoin-renew.service").Code == 0, false)
	equal(t, "its exit code", unitState(t, c.Shell, "tokenjoin-renew.service", "ExecMainStatus"), "ExecMainStatus=4")
	c.Until(t, "systemctl", "is-failed", joinUnit)
	operate("mint", "lxd", "--instance", name, "--projects", second, "--wait")
	c.Until(t, lxcList...)
	c.Until(t, "systemctl", "is-active", joinUnit)
	c.Must(t, "systemctl", "start", "tokenjoin-renew.service")
	equal(t, "the watcher", unitState(t, c.Shell, "tokenjoin-watch.service", "ActiveState", "NRestarts"),
		"ActiveState=active NRestarts=0")

	operate("revoke", "lxd", name)
	equal(t, "certificates at the end", trusted(t, name), 0)
}

type listedMachine struct {
	Name, State, Fingerprint string
	Copies                   []string
}

// listed returns the row of `tokenjoin list` for a client that has joined.
func listed(t *testing.T, name string) listedMachine {
	t.Helper()
	out := guest.Must(t, packagedBinary(t), "list", "lxd", "--json")
	var result struct{ Machines []listedMachine }
	if err := json.Unmarshal([]byte(out), &result); err != nil {
		t.Fatal(err)
	}
	i := slices.IndexFunc(result.Machines, func(m listedMachine) bool { return m.Name == name && m.State == "joined" })
	if i < 0 {
		t.Fatalf("%s is not listed as joined:\n%s", name, out)
	}
	return result.Machines[i]
}
