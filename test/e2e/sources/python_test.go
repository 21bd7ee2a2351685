//go:build lab

package sources_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// RHEL 8's cloud-init runs on Python 3.6, and a datasource that cannot be imported ends its search for any.
func TestCloudInitPartsJoinOnTheOldestPython(t *testing.T) {
	t.Parallel()
	g, bin := newGuest(t), lab.Dir(t)
	token := g.server.Mint(t)
	wrapper := "#!/bin/sh\n[ \"$1\" = redact ] || set -- \"$@\" --out " + g.Out + "\n" +
		"exec " + lab.Binary() + ` "$@" --state-dir ` + g.State + "\n"
	lab.Must(t, os.Chmod(lab.WriteFile(t, filepath.Join(bin, "tokenjoin"), wrapper), 0o755))
	cmd := exec.Command(filepath.Join(lab.Unpacked(t, "python"), "bin", "python3.6"), "-B", "testdata/old_python.py",
		lab.Dir(t))
	cmd.Env = []string{"PATH=" + bin, "PYTHONPATH=../../../cloudinit"}
	cmd.Stdin = strings.NewReader(userDataWith(token.Text()))
	result := lab.Exec(t, cmd)
	if g.wantSpent(t, token, result); !strings.Contains(result.Stdout, `"state": "joined"`) ||
		!strings.Contains(result.Stdout, "REDACTED") || strings.Contains(result.Stderr, "Traceback") {
		t.Errorf("want the results, and user-data without the token, from %v", result)
	}
}
