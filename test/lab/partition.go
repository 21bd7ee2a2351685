package lab

import (
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"sync"
)

// Direction is the way in which packets travel.
type Direction string

// The directions, each as the rule that matches it.
const (
	ToServer   Direction = "ip daddr %s tcp dport %s"
	FromServer Direction = "ip saddr %s tcp sport %s"
)

// Partition makes the lab's firewall drop a server's packets, on open connections too. They are dropped as they
// arrive, so the sender is told nothing. The returned function heals it, and fails if no packet was dropped.
func Partition(t T, address string, directions ...Direction) (heal func()) {
	t.Helper()
	host, port, err := net.SplitHostPort(address)
	Must(t, err)
	table, rules := UniqueName("partition"), ""
	for _, direction := range directions {
		rules += fmt.Sprintf(string(direction), host, port) + " counter drop; "
	}
	Must(t, execute("nft", "table ip "+table+" { chain input { type filter hook input priority 0; "+rules+"}; }"))
	remove := sync.OnceValue(func() error { return execute("nft", "delete", "table", "ip", table) })
	t.Cleanup(func() { _ = remove() })
	return func() {
		t.Helper()
		counters := Exec(t, exec.Command("nft", "list", "table", "ip", table)).Expect(t, 0).Stdout
		Must(t, remove())
		if !regexp.MustCompile(`packets [1-9]`).MatchString(counters) {
			t.Fatalf("the partition dropped nothing:\n%s", counters)
		}
	}
}

// AwaitLateRequests waits until a server has had all that was sent to it on connections that are now closed.
// The kernel goes on sending that after the program has gone.
func AwaitLateRequests(t T, address string) {
	t.Helper()
	Eventually(t, func() error {
		if left := Exec(t, exec.Command("ss", "-Htn", "state", "fin-wait-1", "dst", address)).
			Expect(t, 0).Stdout; left != "" {
			return fmt.Errorf("still sending:\n%s", left)
		}
		return nil
	})
}
