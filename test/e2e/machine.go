//go:build lab

package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func ResetCommand(m *lab.Machine, args ...string) *exec.Cmd {
	return m.Command(append([]string{"reset", "--state-dir", m.State}, args...)...)
}

// WantOnlyFiles checks the names of the regular files in a machine's state and output folders.
func WantOnlyFiles(t *testing.T, m *lab.Machine, want ...string) {
	t.Helper()
	var names []string
	for path, state := range Tree(t, m.State, m.Out) {
		if state.Mode.IsRegular() && path != m.State+"/lock" {
			names = append(names, filepath.Base(path))
		}
	}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Errorf("the machine holds %v, want %v", names, want)
	}
}
