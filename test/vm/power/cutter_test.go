//go:build vm

package power_test

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A cut is a point in a join at which the power goes.
type cut struct {
	After     int  // so many steps; 0 lets the join finish
	WriteBack bool // the kernel happens to write everything out just before
	FakeSync  bool // every sync succeeds, and does nothing
	// Claim is where the claim was written in the join that After was counted in.
	Claim int
}

// claimAt returns how many steps it took to write the claim, or 0.
func claimAt(steps []lab.Step) int {
	return 1 + slices.IndexFunc(steps, func(step lab.Step) bool {
		return step.Call == "write" && strings.Contains(step.Path, path.Base(journalFile))
	})
}

// reached counts from the claim once there is one, since a join asks a slow server more often before that.
func (c cut) reached(steps []lab.Step) bool {
	if c.After < c.Claim || c.After == 0 {
		return len(steps) == c.After
	}
	claim := claimAt(steps)
	return claim > 0 && len(steps)-claim == c.After-c.Claim
}

// cutterMain runs in the guest, as "cutter CUT COMMAND...". It stops the command dead at the cut, and prints its trace.
func cutterMain() {
	var (
		t  cutter
		at cut
	)
	lab.Must(t, json.Unmarshal([]byte(os.Args[1]), &at))
	// The tracer keeps the command's output in the lab's folder. Here that must be in memory.
	lab.Must(t, os.MkdirAll("/run/cutter/work", 0o700))
	lab.Must(t, os.Setenv("TOKENJOIN_LAB_ROOT", "/run/cutter"))
	if at.FakeSync {
		lab.Must(t, fakeSync())
	}
	run := lab.Trace{KillWhen: at.reached}.Run(t, exec.Command(os.Args[2], os.Args[3:]...))
	if at.WriteBack {
		unix.Sync()
	}
	lab.Must(t, json.NewEncoder(os.Stdout).Encode(run))
}

// fakeSync holds for the calling goroutine, and for the programs that it starts.
func fakeSync() error {
	const jumpEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: jumpEqual, K: unix.SYS_FSYNC, Jt: 1},
		{Code: jumpEqual, K: unix.SYS_FDATASYNC, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO}, // an errno of 0 is success
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0,
		uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

type cutter struct{}

func (cutter) Helper()                           {}
func (cutter) Cleanup(func())                    {}
func (cutter) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
