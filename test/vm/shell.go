//go:build vm

package vm

import (
	"fmt"
	"io/fs"
	"net/rpc"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/vm/remote"
)

// patience bounds every wait. It is there to end a hang, and leaves room for
// emulation on a busy machine.
const patience = 8 * time.Minute

// Shell runs commands as root, in the guest or in one of its containers.
type Shell struct {
	guest  *Guest
	prefix []string
}

// Process is a command that has been started.
type Process struct {
	args   []string
	done   chan struct{}
	result remote.Result
	err    error
}

// Start starts a command, which reads stdin as its input.
func (s Shell) Start(stdin []byte, args ...string) *Process {
	p := &Process{args: slices.Concat(s.prefix, args), done: make(chan struct{})}
	go func(agent *rpc.Client) {
		defer close(p.done)
		p.err = agent.Call(remote.RunMethod, remote.Command{Args: p.args, Stdin: stdin}, &p.result)
	}(s.guest.agent)
	return p
}

// Run runs a command and returns how it ended, whatever its exit code.
func (s Shell) Run(t testing.TB, args ...string) remote.Result {
	t.Helper()
	return s.Start(nil, args...).Wait(t)
}

// Must runs a command that has to succeed, and returns its trimmed output.
func (s Shell) Must(t testing.TB, args ...string) string {
	t.Helper()
	return s.Feed(t, nil, args...)
}

// Feed is Must for a command that reads stdin.
func (s Shell) Feed(t testing.TB, stdin []byte, args ...string) string {
	t.Helper()
	out, err := s.Start(stdin, args...).output()
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Push writes a file, and makes the folders above it.
func (s Shell) Push(t testing.TB, path string, mode fs.FileMode, content []byte) {
	t.Helper()
	const script = `mkdir -p "$(dirname "$1")"; cat >"$1"; chmod "$2" "$1"`
	s.Feed(t, content, "sh", "-ec", script, "push", path, fmt.Sprintf("%o", mode))
}

// Until repeats a command until it succeeds.
func (s Shell) Until(t testing.TB, args ...string) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		result := s.Run(t, args...)
		if result.Code == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%q still fails after %v: %+v", args, patience, result)
		}
	}
}

// Wait returns how the command ended, whatever its exit code.
func (p *Process) Wait(t testing.TB) remote.Result {
	t.Helper()
	if err := p.wait(); err != nil {
		t.Fatal(err)
	}
	return p.result
}

func (p *Process) wait() error {
	select {
	case <-p.done:
		if p.err != nil {
			return fmt.Errorf("%q: %w", p.args, p.err)
		}
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%q has not ended after %v", p.args, patience)
	}
}

func (p *Process) output() (string, error) {
	if err := p.wait(); err != nil {
		return "", err
	}
	if p.result.Code != 0 {
		return "", fmt.Errorf("%q: exit %d\n%s%s", p.args, p.result.Code, p.result.Stdout, p.result.Stderr)
	}
	return strings.TrimSpace(p.result.Stdout), nil
}
