//go:build lab

// Package tofu_test runs the provider under the real OpenTofu, against real servers in the lab.
package tofu_test

import (
	"debug/buildinfo"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.MainWithTofu(m) }

// The exit codes of a plan.
const (
	noChanges  = 0
	hasChanges = 2
)

// wantSaid checks that tofu printed each phrase, however it wrapped the lines.
func wantSaid(t *testing.T, result lab.Result, phrases ...string) {
	t.Helper()
	said := strings.Join(strings.Fields(result.Stdout+" "+result.Stderr), " ")
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("want %q from %v", phrase, result)
		}
	}
}

// wantHidden checks that no state, backup, plan or log in the folder holds any of the secrets.
func wantHidden(t *testing.T, f *lab.Tofu, secrets ...string) {
	t.Helper()
	for i, secret := range secrets {
		if found := f.Find(t, secret); len(found) > 0 {
			t.Errorf("secret %d is in %v", i+1, found)
		}
	}
}

// wantFound checks that the same search does find text in each of the files.
func wantFound(t *testing.T, f *lab.Tofu, text string, files ...string) {
	t.Helper()
	found := f.Find(t, text)
	for _, file := range files {
		if !slices.Contains(found, file) {
			t.Errorf("want %s among the files that hold %s: %v", file, text, found)
		}
	}
}

func TestSearchFindsAPlantedSecret(t *testing.T) {
	t.Parallel()
	const plain, encoded = "5e0c1f6a-planted-as-it-is", "9b7d2c44-planted-in-base64"
	f := lab.NewTofu(t)
	f.Env = append(f.Env, "TF_VAR_plain="+plain, "TF_VAR_encoded="+encoded[1:])
	f.Write(t, `
variable "plain" { sensitive = true }
variable "encoded" { sensitive = true }
resource "terraform_data" "leak" { input = [var.plain, base64encode("x9${var.encoded}")] }`)
	f.Apply(t).Expect(t, 0)
	f.Trace()
	f.Plan(t, "-destroy", "-out=plan").Expect(t, hasChanges)
	f.Apply(t, "plan").Expect(t, 0)
	for _, secret := range []string{plain, encoded} {
		wantFound(t, f, secret, "terraform.tfstate.backup", "plan/tfplan", "plan/tfstate")
	}
	wantFound(t, f, "terraform_data.leak", "trace.log")
}

func TestGuestBinaryHasNoneOfTheProvider(t *testing.T) {
	t.Parallel()
	info, err := buildinfo.ReadFile(lab.Binary())
	lab.Must(t, err)
	if len(info.Deps) == 0 {
		t.Fatal("the binary lists no modules")
	}
	for _, module := range info.Deps {
		for _, word := range []string{"terraform", "grpc", "protobuf", "go-plugin"} {
			if strings.Contains(module.Path, word) {
				t.Errorf("tokenjoin links %s", module.Path)
			}
		}
	}
}
