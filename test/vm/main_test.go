//go:build vm

package vm_test

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
)

// guest is shared because a boot is slow. Each test names its own containers and
// certificates. One that disturbs the whole guest does not call t.Parallel, and so
// runs alone and ahead of those that do.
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
	once(t, path, func() { build(t, pkg, path) })
	return path
}

// fixtures holds a *fixture for each name given to once.
var fixtures sync.Map

type fixture struct {
	sync.Once

	made bool
}

// once makes something that the tests share, and fails each test that needs it if that failed.
func once(t *testing.T, name string, create func()) {
	t.Helper()
	entry, _ := fixtures.LoadOrStore(name, new(fixture))
	f := entry.(*fixture)
	f.Do(func() {
		create()
		f.made = true
	})
	if !f.made {
		t.Fatalf("an earlier test could not make %s", name)
	}
}

func build(t *testing.T, pkg, path string) {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "binary")
	compile := exec.Command("go", "build", "-tags", "vm", "-ldflags", "-s -w", "-o", binary, pkg)
	compile.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH=amd64")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", pkg, err, out)
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		t.Fatal(err)
	}
	guest.Push(t, path, 0o755, content)
	guest.Must(t, "sync")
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
