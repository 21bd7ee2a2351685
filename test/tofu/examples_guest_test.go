//go:build lab

package tofu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// launcher is HCL for a resource that hands each machine's user-data to the test, in a file under dir.
func launcher(resource, machines, userData, dir string) string {
	return fmt.Sprintf(`
resource "terraform_data" %q {
  for_each = %s
  provisioner "local-exec" {
    working_dir = %q
    command     = "printenv DATA >${each.key}.part && mv ${each.key}.part ${each.key}"
    environment = { DATA = %s }
  }
}
`, resource, machines, dir, userData)
}

// awaitUserData returns what a launcher hands over during an apply.
func awaitUserData(t *testing.T, apply *lab.Process, dir, name string) string {
	t.Helper()
	var data []byte
	lab.Eventually(t, func() (err error) {
		running := apply.Running()
		if data, err = os.ReadFile(filepath.Join(dir, name)); err != nil && !running {
			t.Fatalf("%s was not launched by %v", name, apply.Wait(t))
		}
		return err
	})
	return string(data)
}

// guest is a machine that has been given an example's cloud-config.
type guest struct {
	*lab.Machine
	config struct {
		WriteFiles []struct{ Path, Content string } `yaml:"write_files"`
		Runcmd     [][]string
		Tokenjoin  struct {
			Joins map[string]struct{ Token string }
		}
	}
}

// newGuest does cloud-init's write_files, with every path moved into the machine's folder. The lab has no systemd
// and no consul user, so those are taken out. edits are further pairs of old and new text.
func newGuest(t *testing.T, userData string, edits ...string) *guest {
	t.Helper()
	g := &guest{Machine: lab.NewMachine(t)}
	if !strings.HasPrefix(userData, "#cloud-config\n") {
		t.Fatalf("cloud-init would ignore:\n%s", userData)
	}
	userData = regexp.MustCompile(`([ "])(/etc/|/opt/|/var/)`).ReplaceAllString(userData, "${1}"+g.Dir+"${2}")
	userData = regexp.MustCompile(`(restart|run): \[.*\]`).ReplaceAllString(userData, "${1}: []")
	userData = strings.NewReplacer(append(edits, "owner: consul", "owner: "+lab.User)...).Replace(userData)
	lab.Must(t, yaml.Unmarshal([]byte(userData), &g.config))
	for _, file := range g.config.WriteFiles {
		lab.WriteFile(t, file.Path, file.Content)
	}
	g.Out, g.Flags = "", []string{"--user-data", lab.WriteFile(t, filepath.Join(g.Dir, "user-data"), userData)}
	return g
}
