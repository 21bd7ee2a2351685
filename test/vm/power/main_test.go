//go:build vm

// Package power_test cuts the power of a QEMU guest in the middle of its join. The servers have to outlive the
// guest, so they run in the lab, and QEMU is started from there.
package power_test

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// These are flags because the lab clears the environment.
var (
	dist = flag.String("dist", "../../../dist", "the folder that holds the .deb")
	soak = flag.Bool("soak", false, "cut all through each join, instead of at three points")
)

// The lab has no compiler, so the test binary is its own helper programs, under these names.
const (
	cutterName = "cutter"
	relayName  = "relay"
)

func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case cutterName:
		cutterMain()
	case relayName:
		relayMain(os.Args[1])
	default:
		lab.Main(m)
	}
}
