//go:build vm

package power_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// networkCard returns QEMU's arguments for a card on which the guest finds one of the lab's servers at address,
// and nothing else. QEMU keeps its own empty network namespace: each connection leaves it by a Unix socket.
func networkCard(t *testing.T, address, server string) []string {
	t.Helper()
	dir := lab.Dir(t)
	relay, socket := filepath.Join(dir, relayName), filepath.Join(dir, "socket")
	self, err := os.Executable()
	lab.Must(t, err)
	lab.Must(t, os.Symlink(self, relay))
	listener, err := net.Listen("unix", socket)
	lab.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			guest, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer guest.Close()
				if err := forward(guest, guest, "tcp", server); err != nil {
					log.Print(err)
				}
			}()
		}
	}()
	return []string{
		"-netdev", fmt.Sprintf("user,id=lab,restrict=on,ipv6=off,net=%s/24,guestfwd=tcp:%s-cmd:%s %s", lab.HostIP,
			address, relay, socket),
		"-device", "virtio-net-pci,netdev=lab,romfile=",
	}
}

// relayMain is what QEMU starts for each connection.
func relayMain(socket string) {
	if forward(os.Stdin, os.Stdout, "unix", socket) != nil {
		os.Exit(1) // Its stderr is the connection too.
	}
}

// forward carries one connection, until either end hangs up.
func forward(in io.Reader, out io.Writer, network, address string) error {
	server, err := net.Dial(network, address)
	if err != nil {
		return err
	}
	defer server.Close()
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, in)
	}()
	_, _ = io.Copy(out, server)
	return nil
}
