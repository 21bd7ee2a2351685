//go:build vm

package vm_test

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

// guest is shared because a boot is slow. The tests run one at a time, and each
// names its own containers and certificates.
var guest *vm.Guest

func TestMain(m *testing.M) {
	var err error
	if guest, err = vm.Boot(); err != nil {
		log.Fatal(err)
	}
	if m.Run() != 0 {
		log.Printf("the guest's console:\n%s", guest.Console())
	}
	if err := guest.Close(); err != nil {
		log.Fatal(err)
	}
}

// install builds a Go command and puts it in the guest, once per run. It
// returns the command's path there.
func install(t *testing.T, pkg string) string {
	t.Helper()
	path := "/opt/" + filepath.Base(pkg)
	if guest.Run(t, "test", "-x", path).Code == 0 {
		return path
	}
	binary := filepath.Join(t.TempDir(), "binary")
	build := exec.Command("go", "build", "-tags", "vm", "-ldflags", "-s -w", "-o", binary, pkg)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		t.Fatal(err)
	}
	guest.Push(t, path, 0o755, content)
	guest.Must(t, "sync")
	return path
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func contains(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s lacks %q:\n%s", what, want, got)
	}
}
