package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Trace runs a command under ptrace, to watch it and to upset it with no help from the program itself.
// Steps are counted across all of its threads.
type Trace struct {
	KillAfter int           // send SIGKILL as soon as this many steps are done; 0 is never
	Skew      time.Duration // added to the time of day, in whole seconds
	// After is given the steps so far each time one is done. No thread gets past a system call until it returns.
	After func([]Step)
	// KillWhen is like KillAfter, for a program whose steps vary from run to run.
	KillWhen func([]Step) bool
}

// Step is one system call whose effect outlasts the process.
type Step struct {
	Call string // create, write, sync, rename, link, unlink, connect (to an IP address) or send
	Path string // the file affected
	From string // for rename and link
}

// Traced is the outcome of a traced run.
type Traced struct {
	Result
	Steps   []Step
	Killed  bool
	PeakRSS int // in KiB; getrusage would count the parent's memory from before the exec
}

// Count returns how many steps made the given call.
func (r Traced) Count(call string) (n int) {
	for _, step := range r.Steps {
		if step.Call == call {
			n++
		}
	}
	return n
}

// Run runs the command to its end.
func (tr Trace) Run(t T, cmd *exec.Cmd) Traced {
	t.Helper()
	// Files rather than pipes, because the tracer reaps the process and so cannot call cmd.Wait.
	dir := Dir(t)
	stdout, err := os.Create(filepath.Join(dir, "stdout"))
	Must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(dir, "stderr"))
	Must(t, err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer stayOnOneCore(t)()
	Must(t, cmd.Start())
	session := &tracer{Trace: tr, pid: cmd.Process.Pid, entered: map[int]syscallInfo{}}
	watchdog := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	err = session.follow()
	inTime := watchdog.Stop()
	_ = cmd.Process.Kill()
	_ = cmd.Process.Release()
	Must(t, err)

	session.Command = strings.Join(cmd.Args, " ")
	session.Stdout, session.Stderr = ReadFile(t, stdout.Name()), ReadFile(t, stderr.Name())
	if !inTime {
		t.Fatalf("still ran after %v: %v", Patience, session.Result)
	}
	return session.Traced
}

// stayOnOneCore binds the calling thread, and so what it starts, to the core that it is on. Tracer and program take
// turns twice for each system call, and waking another core each time costs more than all their work.
func stayOnOneCore(t T) (undo func()) {
	t.Helper()
	var all, one unix.CPUSet
	var core uint32
	Must(t, unix.SchedGetaffinity(0, &all))
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0); errno != 0 {
		t.Fatalf("getcpu: %v", errno)
	}
	one.Set(int(core))
	Must(t, unix.SchedSetaffinity(0, &one))
	return func() { _ = unix.SchedSetaffinity(0, &all) }
}

type tracer struct {
	Trace
	Traced
	pid     int
	memory  *os.File
	entered map[int]syscallInfo
}

// syscallInfo is the kernel's struct ptrace_syscall_info. On exit from a call, number holds its result.
type syscallInfo struct {
	op     uint8
	_      [15]byte
	stack  uint64
	number int64
	args   [6]uint64
}

func infoOf(thread int) (info syscallInfo, ok bool) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread),
		unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return info, errno == 0
}

func (tr *tracer) follow() (err error) {
	var status unix.WaitStatus
	if _, err = unix.Wait4(tr.pid, &status, unix.WALL, nil); err != nil {
		return err
	}
	if tr.memory, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", tr.pid), os.O_RDWR, 0); err != nil {
		return err
	}
	defer tr.memory.Close()
	if tr.Skew != 0 {
		if err = tr.hideVDSO(); err != nil {
			return err
		}
	}
	options := unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_EXITKILL
	if err = errors.Join(unix.PtraceSetOptions(tr.pid, options), unix.PtraceSyscall(tr.pid, 0)); err != nil {
		return err
	}
	for {
		thread, err := unix.Wait4(-tr.pid, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case !status.Stopped() && thread == tr.pid:
			tr.Exit = status.ExitStatus()
			return nil
		case !status.Stopped():
			continue
		}
		signal := status.StopSignal()
		switch signal {
		case unix.SIGTRAP | 0x80:
			tr.observe(thread)
			signal = 0
		case unix.SIGTRAP, unix.SIGSTOP:
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // The thread may have been killed meanwhile.
	}
}

func (tr *tracer) observe(thread int) {
	info, ok := infoOf(thread)
	if !ok || tr.Killed {
		return
	}
	if info.op == unix.PTRACE_SYSCALL_INFO_ENTRY {
		tr.entered[thread] = info
		if info.number == unix.SYS_EXIT_GROUP {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tr.pid))
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			_, _ = fmt.Sscan(peak, &tr.PeakRSS)
		}
		return
	}
	call, ok := tr.entered[thread]
	delete(tr.entered, thread)
	if !ok || (info.number < 0 && call.number != unix.SYS_CONNECT) {
		return
	}
	if call.number == unix.SYS_CLOCK_GETTIME && call.args[0] == unix.CLOCK_REALTIME {
		_ = tr.poke(call.args[1], tr.peek(call.args[1])+uint64(tr.Skew/time.Second))
	}
	if step := tr.describe(call, info.number); step.Call != "" {
		tr.Steps = append(tr.Steps, step)
		if tr.After != nil {
			tr.After(tr.Steps)
		}
		if len(tr.Steps) == tr.KillAfter || !tr.Killed && tr.KillWhen != nil && tr.KillWhen(tr.Steps) {
			tr.Killed = unix.Kill(tr.pid, unix.SIGKILL) == nil
		}
	}
}

func (tr *tracer) describe(call syscallInfo, result int64) Step {
	args := call.args
	switch call.number {
	case unix.SYS_OPENAT:
		if args[2]&unix.O_CREAT != 0 {
			return Step{Call: "create", Path: tr.file(uint64(result))}
		}
	case unix.SYS_WRITE, unix.SYS_PWRITE64:
		switch file := tr.file(args[0]); {
		case strings.HasPrefix(file, "socket:"):
			return Step{Call: "send"}
		case args[0] > 2 && filepath.IsAbs(file):
			return Step{Call: "write", Path: file}
		}
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		return Step{Call: "sync", Path: tr.file(args[0])}
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		return Step{Call: "rename", From: tr.path(args[0], args[1]), Path: tr.path(args[2], args[3])}
	case unix.SYS_LINKAT:
		return Step{Call: "link", From: tr.path(args[0], args[1]), Path: tr.path(args[2], args[3])}
	case unix.SYS_UNLINKAT:
		return Step{Call: "unlink", Path: tr.path(args[0], args[1])}
	case unix.SYS_CONNECT:
		if family := uint16(tr.peek(args[1])); family == unix.AF_INET || family == unix.AF_INET6 {
			return Step{Call: "connect"}
		}
	}
	return Step{}
}

func (tr *tracer) file(descriptor uint64) string {
	link := fmt.Sprintf("/proc/%d/fd/%d", tr.pid, descriptor)
	if int32(descriptor) == unix.AT_FDCWD {
		link = fmt.Sprintf("/proc/%d/cwd", tr.pid)
	}
	target, _ := os.Readlink(link)
	return target
}

func (tr *tracer) path(dir, address uint64) string {
	buffer := make([]byte, unix.PathMax)
	_, _ = tr.memory.ReadAt(buffer, int64(address)) // It comes up short at the end of a mapping.
	name, _, _ := bytes.Cut(buffer, []byte{0})
	if filepath.IsAbs(string(name)) {
		return string(name)
	}
	return filepath.Join(tr.file(dir), string(name))
}

// hideVDSO makes the program ask the kernel for the time. Go reads the clock without libc, so libfaketime
// cannot reach it, and a time namespace does not move the time of day.
func (tr *tracer) hideVDSO() error {
	const word, atIgnore, atSysinfoEhdr = 8, 1, 33
	info, _ := infoOf(tr.pid)
	at := info.stack + word*(tr.peek(info.stack)+2) // past argc and argv
	for tr.peek(at) != 0 {                          // past the environment
		at += word
	}
	for at += word; tr.peek(at) != 0; at += 2 * word {
		if tr.peek(at) == atSysinfoEhdr {
			return tr.poke(at, atIgnore)
		}
	}
	return errors.New("the traced program's auxiliary vector names no vDSO")
}

func (tr *tracer) peek(address uint64) uint64 {
	var word [8]byte
	_, _ = tr.memory.ReadAt(word[:], int64(address))
	return binary.NativeEndian.Uint64(word[:])
}

func (tr *tracer) poke(address, value uint64) error {
	_, err := tr.memory.WriteAt(binary.NativeEndian.AppendUint64(nil, value), int64(address))
	return err
}
