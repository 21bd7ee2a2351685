package disk_test

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// spy is the real kernel with a log and planned failures. It keeps owners in memory, so that the tests need
// not run as root.
type spy struct {
	disk.Linux
	mu sync.Mutex
	// failAt counts calls from 1. With crash, every later call fails too, so that nothing is tidied up.
	calls, failAt int
	crash         bool
	// broken fails every call of some kinds.
	broken map[string]error
	log    []string
	open   int
	owners map[uint64]disk.Owner
}

func newSpy() (*spy, *disk.FS) {
	k := &spy{owners: map[uint64]disk.Owner{}}
	return k, disk.New(k)
}

func pathOf(fd int, name string) string {
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return filepath.Join(path, name)
}

func (k *spy) do(kind string, fd int, name string, call func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.calls++; k.calls == k.failAt || k.crash && k.calls > k.failAt {
		return unix.EIO
	}
	if err := k.broken[kind]; err != nil {
		return err
	}
	k.log = append(k.log, kind+" "+pathOf(fd, name))
	return call()
}

func (k *spy) Openat(dir int, name string, flags int, mode uint32) (fd int, err error) {
	kind := "open"
	if flags&unix.O_TMPFILE == unix.O_TMPFILE {
		kind = "tmpfile"
	}
	err = k.do(kind, dir, name, func() error {
		if fd, err = k.Linux.Openat(dir, name, flags, mode); err == nil {
			k.open++
		}
		return err
	})
	return fd, err
}

func (k *spy) Close(fd int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.open--
	return k.Linux.Close(fd)
}

func (k *spy) Stat(dir int, name string) (info disk.Info, err error) {
	err = k.do("stat", dir, name, func() error {
		info, err = k.Linux.Stat(dir, name)
		if owner, ok := k.owners[info.Inode]; ok {
			info.Owner = owner
		}
		return err
	})
	return info, err
}

func (k *spy) Read(fd int, p []byte) (n int, err error) {
	err = k.do("read", fd, "", func() error { n, err = k.Linux.Read(fd, p); return err })
	return n, err
}

// Write is always short, as it may be on any file system.
func (k *spy) Write(fd int, p []byte) (n int, err error) {
	err = k.do("write", fd, "", func() error { n, err = k.Linux.Write(fd, p[:len(p)/2+1]); return err })
	return n, err
}

func (k *spy) Fsync(fd int) error { return k.do("fsync", fd, "", func() error { return nil }) }

func (k *spy) Fchown(fd, uid, gid int) error {
	return k.do("chown", fd, "", func() error {
		info, err := k.Linux.Stat(fd, "")
		k.owners[info.Inode] = disk.Owner{UID: uid, GID: gid}
		return err
	})
}

func (k *spy) Fchmod(fd int, mode uint32) error {
	return k.do("chmod", fd, "", func() error { return k.Linux.Fchmod(fd, mode) })
}

func (k *spy) Fallocate(fd int, size int64) error {
	return k.do("allocate", fd, "", func() error { return k.Linux.Fallocate(fd, size) })
}

func (k *spy) Mkdirat(dir int, name string, mode uint32) error {
	return k.do("mkdir", dir, name, func() error { return k.Linux.Mkdirat(dir, name, mode) })
}

func (k *spy) Renameat(dir int, from, to string) error {
	return k.do("rename", dir, to, func() error { return k.Linux.Renameat(dir, from, to) })
}

func (k *spy) Unlinkat(dir int, name string, flags int) error {
	return k.do("unlink", dir, name, func() error { return k.Linux.Unlinkat(dir, name, flags) })
}

// give makes path, and not what it links to, belong to owner.
func (k *spy) give(path string, owner disk.Owner) error {
	info, err := k.Linux.Stat(unix.AT_FDCWD, path)
	k.owners[info.Inode] = owner
	return err
}
