package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// Result is how a command ended.
type Result struct {
	Command        string
	Exit           int // -1 when a signal ended it
	Stdout, Stderr string
	Elapsed        time.Duration
}

func (r Result) String() string {
	return fmt.Sprintf("%s\nexit: %d\nstdout: %s\nstderr: %s", r.Command, r.Exit, r.Stdout, r.Stderr)
}

// Expect fails unless the command ended with the given status.
func (r Result) Expect(t T, exit int) Result {
	t.Helper()
	if r.Exit != exit {
		t.Fatalf("want exit %d from %v", exit, r)
	}
	return r
}

// Process is a command that has been started.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr transcript
	elapsed        time.Duration
	done           chan struct{}
}

// Start starts a command, which is killed at cleanup if it still runs.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = time.Second
	began := time.Now()
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Wait reports the status from ProcessState.
		p.elapsed = time.Since(began)
		close(p.done)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Exec runs a command to its end.
func Exec(t T, cmd *exec.Cmd) Result {
	t.Helper()
	return Start(t, cmd).Wait(t)
}

// Wait waits for the process to end.
func (p *Process) Wait(t T) Result {
	t.Helper()
	command := strings.Join(p.cmd.Args, " ")
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Fatalf("%s still runs after %v\nstderr: %s", command, Patience, p.Stderr())
	}
	return Result{command, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.Stderr(), p.elapsed}
}

// Kill ends the process at once, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only when the process has already ended.
	<-p.done
}

// Signal sends the process a signal.
func (p *Process) Signal(t T, signal os.Signal) {
	t.Helper()
	Must(t, p.cmd.Process.Signal(signal))
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
