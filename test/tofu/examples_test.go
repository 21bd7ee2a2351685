package tofu_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// example is a copy of a folder under examples.
type example struct{ *lab.Tofu }

// newExample points tofu straight at each provider's program. That needs no init, which would hash a gigabyte for AWS.
func newExample(t *testing.T, name string, env ...string) example {
	t.Helper()
	e := example{lab.NewTofu(t, env...)}
	source := os.DirFS(filepath.Join("..", "..", "examples", name))
	lab.Must(t, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !regexp.MustCompile(`^[^.].*\.(tf|tftpl|sh)$`).MatchString(path) { // not what an apply there has left
			return err
		}
		content, err := fs.ReadFile(source, path)
		lab.Must(t, err)
		info, err := entry.Info()
		lab.Must(t, err)
		return os.Chmod(lab.WriteFile(t, filepath.Join(e.Dir, path), string(content)), info.Mode())
	}))

	cache := filepath.Dir(lab.Unpacked(t, "opentofu"))
	var overrides strings.Builder
	for provider, pattern := range map[string]string{
		"terraform.local/tokenjoin/tokenjoin": e.Home + "/.terraform.d/plugins/*/tokenjoin/tokenjoin/*/*",
		"hashicorp/aws":                       cache + "/terraform-provider-aws/plugins/*/hashicorp/aws/*/*",
		"hashicorp/vault":                     cache + "/terraform-provider-vault/plugins/*/hashicorp/vault/*/*",
		"hetznercloud/hcloud":                 cache + "/terraform-provider-hcloud",
	} {
		found, _ := filepath.Glob(pattern + "/terraform-provider-*")
		if len(found) == 0 {
			t.Fatalf("the provider %s is missing: run scripts/setup-examples.sh", provider)
		}
		fmt.Fprintf(&overrides, "%q = %q\n", provider, filepath.Dir(found[0]))
	}
	lab.WriteFile(t, filepath.Join(e.Home, ".tofurc"), "provider_installation {\ndev_overrides {\n"+overrides.String()+"}\n}\n")
	return e
}

// replacePlatform swaps PROVIDER.tf, the one file that needs what the lab lacks, for hcl that gives the same locals.
func (e example) replacePlatform(t *testing.T, provider, hcl string) {
	t.Helper()
	lab.Must(t, os.Remove(filepath.Join(e.Dir, provider+".tf")))
	lab.WriteFile(t, filepath.Join(e.Dir, "lab.tf"), hcl)
	versions := filepath.Join(e.Dir, "versions.tf")
	lab.WriteFile(t, versions, regexp.MustCompile(`(?m)^ +`+provider+` += .*$`).ReplaceAllString(lab.ReadFile(t, versions), ""))
}

func (e example) setVariables(t *testing.T, values map[string]any) {
	t.Helper()
	encoded, err := json.Marshal(values)
	lab.Must(t, err)
	lab.WriteFile(t, filepath.Join(e.Dir, "terraform.tfvars.json"), string(encoded))
}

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

func TestExamplesAreFormatted(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs(filepath.Join("..", "..", "examples"))
	lab.Must(t, err)
	lab.NewTofu(t).Run(t, "fmt", "-check", "-diff", "-recursive", examples).Expect(t, 0)
}

// MAAS is left out: its LXD provider is in neither conda-forge nor the Go module proxy.
func TestExamplesAreValid(t *testing.T) {
	t.Parallel()
	for name, resource := range map[string]string{"hetzner": "hcloud_network", "aws-runner": "aws_vpc"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newExample(t, name)
			for _, program := range []string{"consul", "nomad"} {
				lab.WriteFile(t, filepath.Join(e.Dir, "ca", program+".pem"), "")
			}
			// The planted mistake shows that the provider's schema was applied.
			lab.WriteFile(t, filepath.Join(e.Dir, "planted.tf"), fmt.Sprintf("resource %q \"planted\" { no_such_argument = 1 }", resource))
			var report struct {
				Diagnostics []struct {
					Summary, Detail string
					Range           struct{ Filename string }
				}
			}
			lab.Must(t, json.Unmarshal([]byte(e.Run(t, "validate", "-json").Expect(t, 1).Stdout), &report))
			var caught bool
			for _, d := range report.Diagnostics {
				if d.Range.Filename == "planted.tf" {
					caught = caught || d.Summary == "Unsupported argument"
				} else if !strings.Contains(d.Summary, "development overrides") {
					t.Errorf("%+v", d)
				}
			}
			if !caught {
				t.Errorf("the planted mistake is not in %+v", report)
			}
		})
	}
}
