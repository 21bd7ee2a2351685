//go:build lab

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
		// Not what an apply there has left.
		if err != nil || !regexp.MustCompile(`^[^.].*\.(tf|tftpl|sh)$`).MatchString(path) {
			return err
		}
		content, err := fs.ReadFile(source, path)
		lab.Must(t, err)
		info, err := entry.Info()
		lab.Must(t, err)
		return os.Chmod(lab.WriteFile(t, filepath.Join(e.Dir, path), string(content)), info.Mode())
	}))

	cache := filepath.Dir(lab.Unpacked(t, "terraform-provider-hcloud"))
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
	lab.WriteFile(t, filepath.Join(e.Home, ".terraformrc"),
		"provider_installation {\ndev_overrides {\n"+overrides.String()+"}\n}\n")
	return e
}

// replacePlatform swaps PROVIDER.tf, the one file that needs what the lab lacks, for hcl that gives the same locals.
func (e example) replacePlatform(t *testing.T, provider, hcl string) {
	t.Helper()
	lab.Must(t, os.Remove(filepath.Join(e.Dir, provider+".tf")))
	lab.WriteFile(t, filepath.Join(e.Dir, "lab.tf"), hcl)
	versions := filepath.Join(e.Dir, "versions.tf")
	lab.WriteFile(t, versions, regexp.MustCompile(`(?m)^ +`+provider+` += .*$`).
		ReplaceAllString(lab.ReadFile(t, versions), ""))
}

func (e example) setVariables(t *testing.T, values map[string]any) {
	t.Helper()
	encoded, err := json.Marshal(values)
	lab.Must(t, err)
	lab.WriteFile(t, filepath.Join(e.Dir, "terraform.tfvars.json"), string(encoded))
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
			lab.WriteFile(t, filepath.Join(e.Dir, "planted.tf"),
				fmt.Sprintf("resource %q \"planted\" { no_such_argument = 1 }", resource))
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
