//go:build vm

// Command agent runs in the guest and serves the tests on its serial port.
// Unlike qemu-guest-agent it needs no polling and no base64, both of which are
// slow under emulation.
package main

import (
	"fmt"
	"log"
	"net/rpc"
	"os"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/test/vm/remote"
)

func main() {
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	ports, err := filepath.Glob("/dev/vport*")
	if err != nil {
		return err
	}
	if len(ports) != 1 {
		return fmt.Errorf("want one virtio serial port, found %q", ports)
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err := server.Register(remote.Runner{}); err != nil {
		return err
	}
	server.ServeConn(port)
	return nil
}
