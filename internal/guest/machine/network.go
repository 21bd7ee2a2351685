package machine

import (
	"net"
	"slices"
)

// Offline reports whether the machine has no address yet but loopback and link-local ones.
func Offline() bool {
	addresses, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(addresses, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.IsGlobalUnicast()
	})
}
