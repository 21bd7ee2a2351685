package lab

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Machine is the disk and environment of one guest on which tokenjoin runs.
type Machine struct {
	Dir   string   // holds all of the others
	Home  string   // $HOME
	State string   // --state-dir
	Out   string   // --out, left off when empty
	Flags []string // further flags of join and check
	Env   []string
}

// NewMachine returns a machine that has never run tokenjoin.
func NewMachine(t T) *Machine {
	t.Helper()
	dir := Dir(t)
	m := &Machine{
		Dir:   dir,
		Home:  filepath.Join(dir, "home"),
		State: filepath.Join(dir, "state"),
		Out:   filepath.Join(dir, "out"),
	}
	Must(t, os.Mkdir(m.Home, 0o755))
	return m
}

// Command returns tokenjoin with exactly these arguments, in the machine's environment.
func (m *Machine) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(), args...)
	cmd.Dir = m.Dir
	cmd.Env = append([]string{"HOME=" + m.Home, "PATH=" + filepath.Join(m.Dir, "bin") + ":" + systemPath}, m.Env...)
	return cmd
}

// JoinCommand returns "tokenjoin join" with the machine's folders and flags.
func (m *Machine) JoinCommand(args ...string) *exec.Cmd { return m.pipeline("join", args) }

// Join runs "tokenjoin join".
func (m *Machine) Join(t T, args ...string) Result {
	t.Helper()
	return Exec(t, m.JoinCommand(args...))
}

// Check runs "tokenjoin check".
func (m *Machine) Check(t T, args ...string) Result {
	t.Helper()
	return Exec(t, m.pipeline("check", args))
}

// Status runs "tokenjoin status".
func (m *Machine) Status(t T, args ...string) Result {
	t.Helper()
	return Exec(t, m.Command(append([]string{"status", "--state-dir", m.State}, args...)...))
}

func (m *Machine) pipeline(verb string, args []string) *exec.Cmd {
	all := []string{verb, "--state-dir", m.State}
	if m.Out != "" {
		all = append(all, "--out", m.Out)
	}
	all = append(all, m.Flags...)
	return m.Command(append(all, args...)...)
}

// GiveToken puts a token in a file that later joins read, and returns the file's path.
func (m *Machine) GiveToken(t T, token string) string {
	t.Helper()
	return m.giveFile(t, "--token-file", "token", token)
}

// GiveConfig puts YAML in a file that later joins read, and returns the file's path.
func (m *Machine) GiveConfig(t T, yaml string) string {
	t.Helper()
	return m.giveFile(t, "--config", "config.yaml", yaml)
}

func (m *Machine) giveFile(t T, flag, name, content string) string {
	t.Helper()
	path := WriteFile(t, filepath.Join(m.Dir, "given", name), content)
	for _, have := range m.Flags {
		if have == flag {
			return path
		}
	}
	m.Flags = append(m.Flags, flag, path)
	return path
}

// AsUser makes a command run as User.
func AsUser(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: UserID, Gid: UserID}}
	return cmd
}

// FillDisk puts dir on a disk of its own with no room left. The returned function frees the room.
func FillDisk(t T, dir string) (free func()) {
	t.Helper()
	SmallDisk(t, dir)
	return Fill(t, dir)
}

// SmallDisk covers dir with an empty disk of 4 MiB.
func SmallDisk(t T, dir string) {
	t.Helper()
	Must(t, os.MkdirAll(dir, 0o755))
	Must(t, mount("tmpfs", dir, "tmpfs", 0, "size=4m,mode=755"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

// Fill takes all the room that is left on a SmallDisk. The returned function frees it.
func Fill(t T, dir string) (free func()) {
	t.Helper()
	ballast := filepath.Join(dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 5<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling %s: %v", dir, err)
	}
	return func() { Must(t, os.Remove(ballast)) }
}

// MakeReadOnly mounts dir read-only, which stops even root. The returned function undoes that.
func MakeReadOnly(t T, dir string) (undo func()) {
	t.Helper()
	Must(t, os.MkdirAll(dir, 0o755))
	Must(t, bind(dir, dir))
	Must(t, unix.MountSetattr(unix.AT_FDCWD, dir, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	undo = sync.OnceFunc(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	t.Cleanup(undo)
	return undo
}
