package lab

import (
	"errors"
	"os/exec"
	"syscall"
)

// ThroughShell runs a line of shell, and then cmd in the same process.
func ThroughShell(line string, cmd *exec.Cmd) *exec.Cmd {
	wrapped := exec.Command("sh", append([]string{"-c", line + `; exec "$@"`, "sh"}, cmd.Args...)...)
	wrapped.Env, wrapped.Dir = cmd.Env, cmd.Dir
	return wrapped
}

// Crash allows a command a core dump, and signals it once it is ready. It fails unless a program that does nothing
// to prevent one does dump core that way.
func Crash(t T, cmd *exec.Cmd, signal syscall.Signal, ready func(output string) bool) (result Result, dumped bool) {
	t.Helper()
	control := exec.Command("sh", "-c", "echo ready; exec sleep 60")
	if _, dumped := crash(t, control, syscall.SIGABRT, func(output string) bool { return output != "" }); !dumped {
		t.Fatalf("no program can dump core here: see `ulimit -Hc` and /proc/sys/kernel/core_pattern")
	}
	return crash(t, cmd, signal, ready)
}

func crash(t T, cmd *exec.Cmd, signal syscall.Signal, ready func(string) bool) (Result, bool) {
	t.Helper()
	cmd = ThroughShell("ulimit -c 64; export GOTRACEBACK=crash", cmd)
	cmd.Dir = Dir(t)
	run := Start(t, cmd)
	Eventually(t, func() error {
		if !run.Running() {
			t.Fatalf("ended too soon: %v", run.Wait(t))
		}
		if !ready(run.stdout.String() + run.Stderr()) {
			return errors.New("not ready to be signalled: " + run.Stderr())
		}
		return nil
	})
	Must(t, cmd.Process.Signal(signal))
	result := run.Wait(t)
	status := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signal() != syscall.SIGABRT {
		t.Fatalf("want an abort from %v", result)
	}
	return result, status.CoreDump()
}
