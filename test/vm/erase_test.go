//go:build vm

package vm_test

import (
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

func TestKeyFromAProfileIsReadOnly(t *testing.T) {
	t.Parallel()
	guest.Must(t, "lxc", "profile", "create", "joining")
	t.Cleanup(func() { guest.Must(t, "lxc", "profile", "delete", "joining") })
	token := mint(t, "profiled")
	guest.Must(t, "lxc", "profile", "set", "joining", tokenKey+"="+token)
	c := launch(t, vm.Spec{Name: "profiled", Profiles: []string{"joining"}})
	before := c.Instance(t)

	left := joins(t, c.Run(t, "tokenjoin", "--json"), "default")["default"].onlyCopy(t, "read-only")

	seesItself(t, c)
	onlyRemoved(t, c, before)
	equal(t, "the profile's key", guest.Must(t, "lxc", "profile", "get", "joining", tokenKey), token)
	if want := "lxc profile unset joining " + tokenKey; left.Command != want {
		t.Fatalf("want the command %q, got %+v", want, left)
	}

	again := c.Run(t, "tokenjoin")
	equal(t, "exit code with the spent token still in place", again.Code, 0)
	contains(t, "output for people", again.Stdout+again.Stderr, left.Command)

	guest.Must(t, "sh", "-c", left.Command)
	equal(t, "the profile's key", guest.Must(t, "lxc", "profile", "get", "joining", tokenKey), "")
	joins(t, c.Run(t, "tokenjoin", "--json"), "default")["default"].onlyCopy(t, "erased")
}

func TestRestrictedCertificateLeavesTheKeyReadOnly(t *testing.T) {
	t.Parallel()
	newProject(t, "sandbox")
	token := mint(t, "restricted", "--restricted", "--projects", "sandbox")
	c := launch(t, vm.Spec{Name: "restricted", Config: map[string]string{tokenKey: token}})
	before := c.Instance(t)

	left := joins(t, c.Run(t, "tokenjoin", "--json"), "default")["default"].onlyCopy(t, "read-only")

	// With no --project, this passes only if the remote is set to the one project it may use.
	c.Must(t, "lxc", "list")
	onlyRemoved(t, c, before)
	contains(t, "reason", left.Reason, "certificate may not edit")
	contains(t, "command", left.Command, "lxc config unset restricted "+tokenKey)
	status := joins(t, c.Run(t, "tokenjoin", "status", "--json"), "default")["default"]
	equal(t, "the copy in status", status.onlyCopy(t, "read-only"), left)

	guest.Must(t, "sh", "-c", left.Command)
	onlyRemoved(t, c, before, tokenKey)
}

func TestErasesInItsOwnProjectOnly(t *testing.T) {
	t.Parallel()
	// One namesake sorts before the container's project, and one after it.
	newProject(t, "tenant")
	newProject(t, "zoo")
	namesakes := map[*vm.Container]vm.Instance{}
	for _, project := range []string{"default", "zoo"} {
		config := map[string]string{tokenKey: mint(t, "twin-"+project)}
		namesake := guest.Create(t, vm.Spec{Name: "twin", Project: project, Config: config})
		// LXD allows a name only once on a network.
		namesake.LXC(t, "config", "device", "add", "twin", "eth0", "none")
		namesakes[namesake] = namesake.Instance(t)
	}
	c := launch(t,
		vm.Spec{Name: "twin", Project: "tenant", Config: map[string]string{tokenKey: mint(t, "twin-tenant")}})
	before := c.Instance(t)

	joins(t, c.Run(t, "tokenjoin", "--json"), "default")["default"].onlyCopy(t, "erased")

	onlyRemoved(t, c, before, tokenKey)
	for namesake, was := range namesakes {
		onlyRemoved(t, namesake, was)
		equal(t, "the token in "+namesake.Project+" is live", live(t, "twin-"+namesake.Project), true)
	}
}

func TestConcurrentEditsAreKept(t *testing.T) {
	c := launch(t, vm.Spec{Name: "edited", Config: map[string]string{tokenKey: mint(t, "edited")}})
	want := c.Instance(t)

	const relay = vm.HostAddress + ":9443"
	guest.Must(t, "systemd-run", "--unit", "meddler", "--property", "StandardOutput=truncate:/run/edits",
		install(t, "./meddler"), relay, vm.HostAddress+":8443", c.Name)
	t.Cleanup(func() { guest.Must(t, "systemctl", "stop", "meddler") })
	guest.Until(t, "sh", "-c", "ss -Hltn src "+relay+" | grep -q .")
	addTable(t, "meddle",
		`chain divert { type nat hook prerouting priority dstnat; tcp dport 8443 dnat to `+relay+`; }`)

	joins(t, c.Run(t, "tokenjoin", "--json"), "default")["default"].onlyCopy(t, "erased")

	guest.Must(t, "systemctl", "is-active", "meddler")
	awaitHangUp(t, c)
	edits := strings.Fields(guest.Must(t, "cat", "/run/edits"))
	if len(edits) == 0 {
		t.Fatal("the join did not pass through the relay")
	}
	for _, key := range edits {
		want.Config[key] = "kept"
	}
	onlyRemoved(t, c, want, tokenKey)
}
