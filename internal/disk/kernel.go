package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Kernel is the system calls that an [FS] is made of, so that tests can fail any of them or lose what was
// not synced. Descriptors, flags and errors are those of Linux.
type Kernel interface {
	Openat(dir int, name string, flags int, mode uint32) (int, error)
	Close(fd int) error
	// Stat describes name in dir without following a link. An empty name means dir itself.
	Stat(dir int, name string) (Info, error)
	Readlinkat(dir int, name string) (string, error)
	Names(dir int) ([]string, error)
	Read(fd int, p []byte) (int, error)
	Write(fd int, p []byte) (int, error)
	Fallocate(fd int, size int64) error
	Truncate(fd int) error
	Fchown(fd, uid, gid int) error
	Fchmod(fd int, mode uint32) error
	Fsync(fd int) error
	Mkdirat(dir int, name string, mode uint32) error
	Renameat(dir int, from, to string) error
	Unlinkat(dir int, name string, flags int) error
	// TryLock takes an exclusive flock, or fails with EWOULDBLOCK.
	TryLock(fd int) error
}

// Info describes a file.
type Info struct {
	Mode   uint32 // type and permissions, as in st_mode
	Owner  Owner
	Links  uint64
	Device uint64
	Inode  uint64
	// Fixed is set for a file that not even root can replace: immutable, append-only, or a mount point.
	Fixed bool
}

func (i Info) is(kind uint32) bool { return i.Mode&unix.S_IFMT == kind }

func (i Info) id() [2]uint64 { return [2]uint64{i.Device, i.Inode} }

// Regular reports whether the file is an ordinary one.
func (i Info) Regular() bool { return i.is(unix.S_IFREG) }

// Linux is the real [Kernel].
type Linux struct{}

// uninterrupted repeats a call that a signal cut short, which FUSE and network file systems allow.
func uninterrupted[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, unix.EINTR) {
			return v, err
		}
	}
}

// Openat implements [Kernel].
func (Linux) Openat(dir int, name string, flags int, mode uint32) (int, error) {
	return uninterrupted(func() (int, error) { return unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode) })
}

// Stat implements [Kernel].
func (Linux) Stat(dir int, name string) (Info, error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH
	var x unix.Statx_t
	err := unix.Statx(dir, name, flags, unix.STATX_BASIC_STATS, &x)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or an old seccomp filter
		var s unix.Stat_t
		err = unix.Fstatat(dir, name, &s, flags)
		links := uint64(s.Nlink) //nolint:unconvert // Nlink is narrower on arm64.
		return Info{Mode: s.Mode, Owner: Owner{int(s.Uid), int(s.Gid)}, Links: links, Device: s.Dev, Inode: s.Ino}, err
	}
	return Info{
		Mode:   uint32(x.Mode),
		Owner:  Owner{int(x.Uid), int(x.Gid)},
		Links:  uint64(x.Nlink),
		Device: unix.Mkdev(x.Dev_major, x.Dev_minor),
		Inode:  x.Ino,
		Fixed:  x.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND|unix.STATX_ATTR_MOUNT_ROOT) != 0,
	}, err
}

// Readlinkat implements [Kernel].
func (Linux) Readlinkat(dir int, name string) (string, error) {
	buf := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, buf)
	return string(buf[:max(n, 0)]), err
}

// Names implements [Kernel].
func (Linux) Names(dir int) ([]string, error) {
	var names []string
	buf := make([]byte, 8192)
	for {
		n, err := uninterrupted(func() (int, error) { return unix.ReadDirent(dir, buf) })
		if n <= 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

// Read implements [Kernel].
func (Linux) Read(fd int, p []byte) (int, error) {
	return uninterrupted(func() (int, error) { return unix.Read(fd, p) })
}

// Write implements [Kernel].
func (Linux) Write(fd int, p []byte) (int, error) {
	return uninterrupted(func() (int, error) { return unix.Write(fd, p) })
}

// Fsync implements [Kernel].
func (Linux) Fsync(fd int) error {
	_, err := uninterrupted(func() (int, error) { return 0, unix.Fsync(fd) })
	return err
}

// Close implements [Kernel].
func (Linux) Close(fd int) error { return unix.Close(fd) }

// Fallocate implements [Kernel].
func (Linux) Fallocate(fd int, size int64) error { return unix.Fallocate(fd, 0, 0, size) }

// Truncate implements [Kernel].
func (Linux) Truncate(fd int) error { return unix.Ftruncate(fd, 0) }

// Fchown implements [Kernel].
func (Linux) Fchown(fd, uid, gid int) error { return unix.Fchown(fd, uid, gid) }

// Fchmod implements [Kernel].
func (Linux) Fchmod(fd int, mode uint32) error { return unix.Fchmod(fd, mode) }

// Mkdirat implements [Kernel].
func (Linux) Mkdirat(dir int, name string, mode uint32) error { return unix.Mkdirat(dir, name, mode) }

// Renameat implements [Kernel].
func (Linux) Renameat(dir int, from, to string) error { return unix.Renameat(dir, from, dir, to) }

// Unlinkat implements [Kernel].
func (Linux) Unlinkat(dir int, name string, flags int) error { return unix.Unlinkat(dir, name, flags) }

// TryLock implements [Kernel].
func (Linux) TryLock(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) }
