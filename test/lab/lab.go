// Package lab runs the real tokenjoin binary against real servers, for tests, the demo and benchmarks.
//
// Main or Run moves the calling program into private user, network, mount and PID namespaces. In there it
// is root, has no route out, and sees none of the machine's configuration or state for tokenjoin. Whatever it
// starts dies with it.
package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	stageVariable   = "TOKENJOIN_LAB_STAGE"
	rootVariable    = "TOKENJOIN_LAB_ROOT"
	cacheVariable   = "TOKENJOIN_LAB_CACHE"
	serversVariable = "TOKENJOIN_SERVERS"
	binaryVariable  = "TOKENJOIN_BINARY"

	systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

	// Patience bounds every wait. It is long because it only matters once something has gone wrong.
	Patience = 90 * time.Second
)

// T is the part of testing.TB that the lab needs, so that programs can use the lab too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Main runs a package's tests inside the lab. Call it from TestMain.
func Main(m *testing.M) {
	addSizeFlag()
	os.Exit(inside(m.Run))
}

// Run runs a program's body inside the lab and exits, with status 1 if the body called Fatalf.
func Run(body func(T)) {
	os.Exit(inside(func() int {
		p := &program{}
		body(p)
		p.finish()
		return 0
	}))
}

type program struct{ cleanups []func() }

func (*program) Helper()            {}
func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (p *program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	p.finish()
	os.Exit(1)
}

func (p *program) finish() {
	for len(p.cleanups) > 0 {
		last := p.cleanups[len(p.cleanups)-1]
		p.cleanups = p.cleanups[:len(p.cleanups)-1]
		last()
	}
}

// inside is entered three times: on the machine, in new namespaces that have no id map yet, and as their root.
func inside(body func() int) int {
	var (
		status int
		err    error
	)
	switch os.Getenv(stageVariable) {
	case "":
		status, err = launch()
	case "unmapped":
		err = awaitIDMap()
	default:
		if err = isolate(); err == nil {
			// The launcher may lack the right to remove what the lab's other users own.
			defer os.RemoveAll(filepath.Join(os.Getenv(rootVariable), "work"))
			status = body()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return status
}

// provideBinary puts the program under test at path: a copy of $TOKENJOIN_BINARY, or else a fresh build.
func provideBinary(path string) error {
	if given := os.Getenv(binaryVariable); given != "" {
		content, err := os.ReadFile(given)
		if err != nil {
			return err
		}
		return os.WriteFile(path, content, 0o755)
	}
	build := exec.Command("go", "build", "-o", path, "github.com/tokenjoin/tokenjoin/cmd/tokenjoin")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building tokenjoin: %w\n%s", err, output)
	}
	return nil
}

// Binary returns the path of the tokenjoin program under test.
func Binary() string {
	return filepath.Join(os.Getenv(rootVariable), "tokenjoin")
}

// Dir makes an empty folder on a real disk, with a path short enough for a socket.
func Dir(t T) string {
	t.Helper()
	root := os.Getenv(rootVariable)
	if root == "" {
		t.Fatalf("not inside the lab: call lab.Main or lab.Run first")
	}
	dir, err := os.MkdirTemp(filepath.Join(root, "work"), "")
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Unpacked returns the folder into which scripts/setup-lab.sh put a server, or the one of that name in
// $TOKENJOIN_SERVERS.
func Unpacked(t T, name string) string {
	t.Helper()
	if own := os.Getenv(serversVariable); own != "" {
		if _, err := os.Stat(own); err != nil {
			t.Fatalf("the lab cannot see the folder of servers, which must not be under /run or /var: %v", err)
		} else if _, err := os.Lstat(filepath.Join(own, name)); err == nil {
			return filepath.Join(own, name)
		}
	}
	dir := filepath.Join(os.Getenv(cacheVariable), name)
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s is missing: run scripts/setup-lab.sh %s", dir, name)
	}
	return dir
}

// Must fails on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually polls until check returns nil, and fails with its last error once Patience runs out.
func Eventually(t T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still so after %v: %v", Patience, err)
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// WriteFile writes a private file, making its folder first, and returns its path.
func WriteFile(t T, path, content string) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}

func execute(name string, args ...string) error {
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", name, strings.Join(args, " "), err, output)
	}
	return nil
}

var namesGiven atomic.Int32

// UniqueName returns a name that the lab has not given out before.
func UniqueName(prefix string) string {
	return fmt.Sprintf("%s%d", prefix, namesGiven.Add(1))
}
