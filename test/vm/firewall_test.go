//go:build vm

package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

// addTable adds an IPv4 nftables table to the guest until the test ends.
func addTable(t *testing.T, name, body string) {
	t.Helper()
	guest.Feed(t, fmt.Appendf(nil, "table ip %s {\n%s\n}\n", name, body), "nft", "--file", "-")
	t.Cleanup(func() { guest.Must(t, "nft", "delete", "table", "ip", name) })
}

// countPackets returns a function that tells how many packets the container has
// sent since now. The bridge carries no IPv6.
func countPackets(t *testing.T, c *vm.Container) func() int {
	t.Helper()
	table := "count-" + c.Name
	addTable(t, table, `chain sent { type filter hook prerouting priority raw; ip saddr `+address(t, c)+` counter; }`)
	return func() int {
		t.Helper()
		awaitHangUp(t, c)
		_, counter, _ := strings.Cut(guest.Must(t, "nft", "list", "table", "ip", table), "counter packets")
		var packets int
		if _, err := fmt.Sscan(counter, &packets); err != nil {
			t.Fatalf("read the counter from %q: %v", counter, err)
		}
		return packets
	}
}

// awaitHangUp waits until the guest has closed its connections with the container.
func awaitHangUp(t *testing.T, c *vm.Container) {
	t.Helper()
	guest.Until(t, "sh", "-ec", `open=$(ss -Htn dst "$0"); test -z "$open"`, address(t, c))
}

func address(t *testing.T, c *vm.Container) string {
	t.Helper()
	_, rest, _ := strings.Cut(c.Must(t, "ip", "-4", "address", "show", "eth0"), "inet ")
	ip, _, _ := strings.Cut(rest, "/")
	return ip
}

// cutOff keeps a container, which need not be running, from the guest's TCP ports until the result is called.
func cutOff(t *testing.T, c *vm.Container) (reconnect func()) {
	t.Helper()
	table := "cut-" + c.Name
	mac := c.Instance(t).Config["volatile.eth0.hwaddr"]
	addTable(t, table,
		`chain cut { type filter hook input priority raw; ether saddr `+mac+` ip protocol tcp reject with tcp reset; }`)
	return func() {
		t.Helper()
		guest.Must(t, "nft", "flush", "table", "ip", table)
	}
}
