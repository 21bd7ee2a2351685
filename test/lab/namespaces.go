package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

const namespaceHint = "the lab needs user namespaces; where only root may use them, as on Ubuntu 24.04, run it as root"

// launch runs this program again in new namespaces, and returns its exit status.
func launch() (int, error) {
	// /tmp is often in memory, where fsync costs nothing.
	root, err := os.MkdirTemp("/var/tmp", "lab")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(root)
	cache, err := os.UserCacheDir()
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	if err := errors.Join(os.Chmod(root, 0o755), provideBinary(filepath.Join(root, "tokenjoin"))); err != nil {
		return 0, err
	}
	wait, release, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer release.Close()

	child := exec.Command(self, os.Args[1:]...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.ExtraFiles = []*os.File{wait}
	child.Env = []string{
		stageVariable + "=unmapped",
		rootVariable + "=" + root,
		cacheVariable + "=" + filepath.Join(cache, "tokenjoin"),
		serversVariable + "=" + os.Getenv(serversVariable),
		"HOME=" + filepath.Join(root, "work", "home"),
		"TMPDIR=" + filepath.Join(root, "work", "tmp"),
		"PATH=" + systemPath,
	}
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS |
			syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig: syscall.SIGKILL,
	}

	// Pdeathsig follows the thread that forked, so that thread must outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM)
	if err := child.Start(); err != nil {
		return 0, fmt.Errorf("%w (%s)", err, namespaceHint)
	}
	go func() {
		<-interrupted
		_ = child.Process.Kill()
	}()
	if err := mapIDs(child.Process.Pid); err != nil {
		return 0, errors.Join(err, child.Process.Kill())
	}
	release.Close()

	err = child.Wait()
	if child.ProcessState.Exited() {
		return child.ProcessState.ExitCode(), nil
	}
	return 0, err
}

// awaitIDMap executes this program once more, since only an exec after the map is written grants root's powers.
func awaitIDMap() error {
	wait := os.NewFile(3, "id map")
	if _, err := io.Copy(io.Discard, wait); err != nil {
		return err
	}
	if err := errors.Join(wait.Close(), os.Setenv(stageVariable, "inside")); err != nil {
		return err
	}
	return syscall.Exec("/proc/self/exe", os.Args, os.Environ())
}

// mapIDs makes the caller the lab's root, and gives the lab as many other ids as the caller may hand out.
func mapIDs(pid int) error {
	for kind, own := range map[string]int{"uid": os.Getuid(), "gid": os.Getgid()} {
		path := fmt.Sprintf("/proc/%d/%s_map", pid, kind)
		var err error
		if os.Getuid() == 0 {
			err = os.WriteFile(path, []byte("0 0 65536"), 0)
		} else if first, ok := subordinateIDs("/etc/sub" + kind); ok {
			err = execute("new"+kind+"map", strconv.Itoa(pid), "0", strconv.Itoa(own), "1", "1", first, "65535")
		} else {
			err = fmt.Errorf("/etc/sub%s gives you no ids: add 65536 with usermod --add-sub%ss, or run as root", kind,
				kind)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func subordinateIDs(path string) (first string, ok bool) {
	me, err := user.Current()
	if err != nil {
		return "", false
	}
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(line, ":")
		if len(fields) == 3 && (fields[0] == me.Username || fields[0] == me.Uid) {
			return fields[1], true
		}
	}
	return "", false
}
