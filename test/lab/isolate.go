package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// HostIP is the lab's own address. Servers use it rather than loopback, which clients treat specially.
	HostIP = "192.0.2.1"

	// User is an ordinary account that exists only in the lab. Its user and group id is UserID.
	User = "app"
	// UserID is the user and group id of User.
	UserID = 1000
)

func isolate() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside the lab", stageVariable)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("%w (%s)", err, namespaceHint)
	}
	for _, step := range []func() error{denyVsock, privateFolders, privateDev, privateEtc, privateNetwork} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// denyVsock closes the one way out that a network namespace leaves open.
func denyVsock() error {
	const (
		load       = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		jumpEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		callOffset = 0
		arg0Offset = 16
	)
	filter := []unix.SockFilter{
		{Code: load, K: callOffset},
		{Code: jumpEqual, K: unix.SYS_SOCKET, Jf: 3},
		{Code: load, K: arg0Offset},
		{Code: jumpEqual, K: unix.AF_VSOCK, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&program)))
	runtime.KeepAlive(filter)
	if errno != 0 || thread != 0 {
		return fmt.Errorf("denying vsock: %w", errno)
	}
	return nil
}

func privateFolders() error {
	err := errors.Join(
		os.MkdirAll(os.Getenv("HOME"), 0o755),
		os.MkdirAll(os.Getenv("TMPDIR"), 0o755),
		mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""),
	)
	// A home under /var/lib is common on build servers, and holds the servers that the lab runs.
	cache, openErr := os.Open(os.Getenv(cacheVariable))
	for _, dir := range []string{
		"/run", "/var/lib", "/var/log", "/var/cache", "/var/snap", "/snap", "/opt/consul", "/opt/nomad",
		"/sys/class/dmi", "/sys/devices/virtual/dmi", "/sys/firmware", // they name the cloud, and may hold credentials
	} {
		if _, statErr := os.Stat(dir); statErr == nil {
			err = errors.Join(err, mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
		}
	}
	// Where the lab itself runs in Docker, its machines must not look like containers.
	if _, statErr := os.Stat("/.dockerenv"); statErr == nil {
		err = errors.Join(err, mount(os.DevNull, "/.dockerenv", "", unix.MS_BIND, ""))
	}
	if openErr == nil {
		defer cache.Close()
		if _, statErr := os.Stat(cache.Name()); statErr != nil {
			err = errors.Join(err, bind(fmt.Sprintf("/proc/self/fd/%d/.", cache.Fd()), cache.Name()))
		}
	}
	return err
}

func privateDev() error {
	kept := []string{"null", "zero", "full", "random", "urandom", "tty", "net", "fd", "stdin", "stdout", "stderr"}
	if err := rebuild("/dev", func(name string) bool { return slices.Contains(kept, name) }); err != nil {
		return err
	}
	return os.Mkdir("/dev/shm", 0o777)
}

func privateEtc() error {
	own := map[string]string{
		"passwd": fmt.Sprintf("root:x:0:0::%s:/bin/sh\n%s:x:%d:%[3]d::/run/%[2]s:/bin/sh\n", os.Getenv("HOME"),
			User, UserID),
		"group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\n", User, UserID),
		"subuid":        "root:2000:60000\n",
		"subgid":        "root:2000:60000\n",
		"hosts":         "127.0.0.1 localhost\n" + HostIP + " lab\n",
		"resolv.conf":   "nameserver 127.0.0.1\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
		"machine-id":    "1ab01ab01ab01ab01ab01ab01ab01ab0\n",
	}
	err := rebuild("/etc", func(name string) bool {
		return own[name] == "" &&
			!slices.Contains([]string{"tokenjoin", "cloud", "credstore", "credstore.encrypted"}, name)
	})
	if err != nil {
		return err
	}
	for name, content := range own {
		err = errors.Join(err, os.WriteFile(filepath.Join("/etc", name), []byte(content), 0o644))
	}
	return err
}

func privateNetwork() error {
	return errors.Join(
		unix.Sethostname([]byte("lab")),
		execute("ip", "link", "set", "lo", "up"),
		execute("ip", "address", "add", HostIP+"/32", "dev", "lo"),
	)
}

// rebuild covers dir with a folder in memory that shows only the entries to keep.
func rebuild(dir string, keep func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	staging := filepath.Join("/run", ".lab"+filepath.Base(dir))
	if err := errors.Join(os.Mkdir(staging, 0o755), mount("tmpfs", staging, "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	for _, entry := range entries {
		if !keep(entry.Name()) {
			continue
		}
		from, to := filepath.Join(dir, entry.Name()), filepath.Join(staging, entry.Name())
		if target, notLink := os.Readlink(from); notLink == nil {
			err = os.Symlink(target, to)
		} else {
			err = bind(from, to)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(mount(staging, dir, "", unix.MS_MOVE, ""), os.Remove(staging))
}

func bind(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(to, 0o755)
	} else {
		err = os.WriteFile(to, nil, 0o644)
	}
	if err != nil {
		return err
	}
	return mount(from, to, "", unix.MS_BIND|unix.MS_REC, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}
