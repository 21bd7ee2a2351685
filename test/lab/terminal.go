package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// AnswerPrompt runs a command with stdin and stderr on a terminal, and types the answer once the terminal shows the
// prompt. The result's Stderr is all that the terminal showed.
func AnswerPrompt(t T, cmd *exec.Cmd, prompt, answer string) Result {
	t.Helper()
	dir := Dir(t)
	Must(t, mount("devpts", dir, "devpts", 0, "newinstance,ptmxmode=600"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	keyboard, err := os.OpenFile(filepath.Join(dir, "ptmx"), os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	defer keyboard.Close()
	Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	terminal, err := os.OpenFile(filepath.Join(dir, "0"), os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)

	var stdout, screen transcript
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, &stdout, terminal
	Must(t, errors.Join(cmd.Start(), terminal.Close()))
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = io.Copy(&screen, keyboard) // fails when the command has ended
	}()
	Eventually(t, func() error {
		if !strings.Contains(screen.String(), prompt) {
			return fmt.Errorf("the terminal shows %q", screen.String())
		}
		return nil
	})
	_, err = keyboard.WriteString(answer)
	Must(t, err)
	select {
	case <-closed:
	case <-time.After(Patience):
		t.Fatalf("%v did not end, and shows %q", cmd.Args, screen.String())
	}
	_ = cmd.Wait() // the exit code is in ProcessState
	return Result{Exit: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: screen.String()}
}
