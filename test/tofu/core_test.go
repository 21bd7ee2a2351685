//go:build lab

package tofu_test

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestProviderDumpsNoCore(t *testing.T) {
	t.Parallel()
	installed, _ := filepath.Glob(flag.Lookup("lab.plugins").Value.String() + "/terraform.local/*/*/*/*/*")
	if len(installed) != 1 {
		t.Fatalf("want one installed provider, found %v", installed)
	}
	provider := exec.Command(installed[0])
	// The cookie is the same for every provider, and tells it that Terraform has started it.
	provider.Env = []string{"TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
		"TMPDIR=" + lab.Dir(t)}
	if _, dumped := lab.Crash(t, provider, syscall.SIGABRT,
		func(output string) bool { return strings.Contains(output, "|grpc|") }); dumped {
		t.Error("the operator's tokens are in a core dump")
	}
}
