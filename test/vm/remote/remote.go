//go:build vm

// Package remote is the net/rpc service through which the tests run commands
// in the guest.
package remote

import (
	"bytes"
	"errors"
	"os/exec"
)

// RunMethod is the name under which net/rpc serves [Runner.Run].
const RunMethod = "Runner.Run"

// Command is a program with its arguments and input. No shell reads it.
type Command struct {
	Args  []string
	Stdin []byte
}

// Result is how a command ended. Code is -1 if a signal ended it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Runner runs commands on the machine that serves it.
type Runner struct{}

// Run runs a command to its end. A failing exit code is a result, not an error.
func (Runner) Run(command Command, result *Result) error {
	if len(command.Args) == 0 {
		return errors.New("empty command")
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(command.Args[0], command.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(command.Stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	*result = Result{Code: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
	return nil
}
