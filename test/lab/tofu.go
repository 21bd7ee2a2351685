package lab

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	pluginsFlag      = "lab.plugins"
	providerVariable = "TOKENJOIN_PROVIDER"
)

// TofuHeader is the block with which a configuration names the provider.
const TofuHeader = `terraform {
  required_providers {
    tokenjoin = { source = "terraform.local/tokenjoin/tokenjoin" }
  }
}
`

// MainWithTofu is Main for a package that uses NewTofu. It first installs the provider, as the manual says to.
func MainWithTofu(m *testing.M) {
	flag.String(pluginsFlag, "", "set by the lab: the folder that holds the provider")
	if os.Getenv(stageVariable) != "" {
		Main(m)
	}
	dir, err := os.MkdirTemp("/var/tmp", "plugins")
	if err == nil {
		err = installProvider(dir)
	}
	status := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
	} else {
		// The lab keeps the arguments, and drops the environment.
		os.Args = slices.Insert(os.Args, 1, "-"+pluginsFlag+"="+dir)
		status = inside(m.Run)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

func installProvider(dir string) error {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("go env GOMOD: %w", err)
	}
	// Where the provider has been built already, make finds it up to date.
	built := cmp.Or(os.Getenv(providerVariable), filepath.Join(dir, "built"))
	return execute("make", "-C", filepath.Dir(string(module)), "install-provider", "PLUGINS="+dir, "PROVIDER="+built)
}

// Tofu is an operator's working folder, in which the real OpenTofu runs with the provider under test.
type Tofu struct {
	Dir  string
	Home string // $HOME whatever Env says, since the provider is installed there
	Env  []string
}

// NewTofu returns an empty folder. env says where the servers are.
func NewTofu(t T, env ...string) *Tofu {
	t.Helper()
	plugins := flag.Lookup(pluginsFlag)
	if plugins == nil {
		t.Fatalf("the provider is not installed: call lab.MainWithTofu first")
	}
	f := &Tofu{Dir: Dir(t), Home: Dir(t), Env: env}
	Must(t, os.Mkdir(filepath.Join(f.Home, ".terraform.d"), 0o755))
	Must(t, os.Symlink(plugins.Value.String(), filepath.Join(f.Home, ".terraform.d", "plugins")))
	return f
}

// Write replaces main.tf with TofuHeader and the formatted text, and initializes the folder the first time.
func (f *Tofu) Write(t T, format string, args ...any) {
	t.Helper()
	WriteFile(t, filepath.Join(f.Dir, "main.tf"), TofuHeader+fmt.Sprintf(format, args...))
	if _, err := os.Stat(filepath.Join(f.Dir, ".terraform")); err != nil {
		f.Run(t, "init").Expect(t, 0)
	}
}

// Command returns tofu with these arguments. It asks nothing, and prints no colours.
func (f *Tofu) Command(t T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(filepath.Join(Unpacked(t, "opentofu"), "bin", "tofu"), args...)
	cmd.Dir = f.Dir
	cmd.Env = slices.Concat([]string{"PATH=" + systemPath, "TMPDIR=" + os.TempDir(), "TF_INPUT=0",
		"TF_CLI_ARGS=-no-color"}, f.Env, []string{"HOME=" + f.Home})
	return cmd
}

// Run runs tofu to its end.
func (f *Tofu) Run(t T, args ...string) Result {
	t.Helper()
	return Exec(t, f.Command(t, args...))
}

// Apply runs "tofu apply -auto-approve".
func (f *Tofu) Apply(t T, args ...string) Result {
	t.Helper()
	return f.Run(t, append([]string{"apply", "-auto-approve"}, args...)...)
}

// Plan runs "tofu plan", which exits 0 when there is nothing to do and 2 when there is.
func (f *Tofu) Plan(t T, args ...string) Result {
	t.Helper()
	return f.Run(t, append([]string{"plan", "-detailed-exitcode"}, args...)...)
}

// Destroy runs "tofu destroy -auto-approve".
func (f *Tofu) Destroy(t T, args ...string) Result {
	t.Helper()
	return f.Run(t, append([]string{"destroy", "-auto-approve"}, args...)...)
}

// Output returns an output that is a string, sensitive or not.
func (f *Tofu) Output(t T, name string) string {
	t.Helper()
	var state struct {
		Outputs map[string]struct{ Value any }
	}
	Must(t, json.Unmarshal([]byte(ReadFile(t, filepath.Join(f.Dir, "terraform.tfstate"))), &state))
	value, ok := state.Outputs[name].Value.(string)
	if !ok {
		t.Fatalf("the state has no output %s that is a string", name)
	}
	return value
}

// Trace makes later commands write all that tofu and the provider can log to trace.log in the folder.
func (f *Tofu) Trace() {
	f.Env = append(f.Env, "TF_LOG=trace", "TF_LOG_PATH="+filepath.Join(f.Dir, "trace.log"))
}

// Find returns the folder's files that hold text, plainly or in base64. One inside a saved plan is PLAN/NAME.
func (f *Tofu) Find(t T, text string) (found []string) {
	t.Helper()
	if len(text) < 16 {
		t.Fatalf("a text of %d bytes is too short to search for", len(text))
	}
	forms := [][]byte{[]byte(text)}
	for skip := range 3 { // whatever comes before the text, one of these starts on a boundary
		whole := text[skip:]
		forms = append(forms, base64.StdEncoding.AppendEncode(nil, []byte(whole[:len(whole)/3*3])))
	}
	search := func(name string, data []byte) {
		if slices.ContainsFunc(forms, func(form []byte) bool { return bytes.Contains(data, form) }) {
			found = append(found, strings.TrimPrefix(name, f.Dir+"/"))
		}
	}
	Must(t, filepath.WalkDir(f.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data := []byte(ReadFile(t, path))
		if !bytes.HasPrefix(data, []byte("PK")) {
			search(path, data)
			return nil
		}
		archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
		Must(t, err)
		for _, member := range archive.File {
			r, err := member.Open()
			Must(t, err)
			data, err := io.ReadAll(r)
			Must(t, err)
			search(filepath.Join(path, member.Name), data)
		}
		return nil
	}))
	return found
}
