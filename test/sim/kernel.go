package sim

import (
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

const blockSize = 8 << 10

// kernel is one process's view of the drive. It has no symbolic links and checks no permissions.
type kernel struct {
	*process
	drive *drive
	files []*descriptor
	// free counts the blocks that the process has given back since the disk became full.
	free int
}

type descriptor struct {
	*node
	path      string
	offset    int
	holdsLock bool
}

func (f *descriptor) child(name string) string {
	if f.path == "/" {
		return "/" + name
	}
	return f.path + "/" + name
}

// do runs one system call, unless a fault takes its place.
func (k *kernel) do(verb, file string, call func(fault kind) error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	fault := k.step(verb, file)
	switch {
	case k.dead:
		return errDead
	case k.readOnly && !looks(verb):
		return unix.EROFS
	case fault == ioError && verb != "fsync":
		return unix.EIO
	}
	return call(fault)
}

func (k *kernel) file(fd int) *descriptor {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.files[fd]
}

func (k *kernel) open(n *node, file string) int {
	n.opens++
	k.files = append(k.files, &descriptor{node: n, path: file})
	return len(k.files) - 1
}

func (k *kernel) grow(n *node, size int) error {
	more := max(0, 1+size/blockSize-n.blocks)
	if k.full {
		if more > k.free {
			return unix.ENOSPC
		}
		k.free -= more
	}
	n.blocks += more
	return nil
}

func (k *kernel) reclaim(n *node) {
	if k.full && n != nil && n.links == 0 && n.opens == 0 {
		k.free += n.blocks
	}
}

func (k *kernel) create(mode uint32) (*node, error) {
	n := k.drive.newNode(mode)
	return n, k.grow(n, 0)
}

// exit closes what the process left open.
func (k *kernel) exit() {
	for fd := range k.files {
		_ = k.Close(fd)
	}
}

func (k *kernel) Openat(dir int, name string, flags int, mode uint32) (fd int, err error) {
	if flags&unix.O_PATH != 0 {
		return k.descend(dir, name)
	}
	parent := k.file(dir)
	verb, file := "open", path.Join(parent.path, name)
	if flags&unix.O_TMPFILE == unix.O_TMPFILE {
		verb, file = "create", parent.child(nameless)
	} else if flags&unix.O_CREAT != 0 {
		verb = "create"
	}
	err = k.do(verb, file, func(kind) (err error) {
		n := parent.entries[name]
		switch {
		case name == "." && verb == "open":
			n = parent.node
		case n == nil && verb == "open":
			return unix.ENOENT
		case n != nil && flags&unix.O_EXCL != 0:
			return unix.EEXIST
		case n == nil:
			if n, err = k.create(unix.S_IFREG | mode); err != nil {
				return err
			}
			if name != "." {
				parent.link(name, n)
			}
		}
		fd = k.open(n, file)
		return nil
	})
	return fd, err
}

// descend takes no fault of its own, since it follows a Stat of the same name.
func (k *kernel) descend(dir int, name string) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if dir == unix.AT_FDCWD {
		return k.open(k.drive.root, "/"), nil
	}
	switch n := k.files[dir].entries[name]; {
	case n == nil:
		return -1, unix.ENOENT
	case !n.isFolder():
		return -1, unix.ENOTDIR
	default:
		return k.open(n, k.files[dir].child(name)), nil
	}
}

func (k *kernel) Close(fd int) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	f := k.files[fd]
	if f == nil {
		return unix.EBADF
	}
	k.files[fd], f.locked = nil, f.locked && !f.holdsLock
	f.opens--
	k.reclaim(f.node)
	return nil
}

func (n *node) info() disk.Info {
	return disk.Info{Mode: n.mode, Owner: n.owner, Links: uint64(n.links), Device: 1, Inode: n.number}
}

func (k *kernel) Stat(dir int, name string) (info disk.Info, err error) {
	f := k.file(dir)
	if name == "" {
		return f.info(), nil
	}
	err = k.do("stat", f.child(name), func(kind) error {
		if f.entries[name] == nil {
			return unix.ENOENT
		}
		info = f.entries[name].info()
		return nil
	})
	return info, err
}

func (*kernel) Readlinkat(int, string) (string, error) { return "", unix.EINVAL }

func (k *kernel) Names(dir int) (names []string, err error) {
	f := k.file(dir)
	err = k.do("list", f.path, func(kind) error {
		names = slices.Collect(maps.Keys(f.entries))
		return nil
	})
	return names, err
}

func (k *kernel) Read(fd int, p []byte) (int, error) {
	f := k.file(fd)
	// Only the first read counts, as the number of them may depend on the length of a random key.
	if f.offset == 0 {
		if err := k.do("read", f.path, func(kind) error { return nil }); err != nil {
			return -1, err
		}
	}
	n := copy(p, f.data[f.offset:])
	f.offset += n
	return n, nil
}

func (k *kernel) Write(fd int, p []byte) (n int, err error) {
	f := k.file(fd)
	err = k.do("write", f.path, func(fault kind) error {
		if fault == shortWrite {
			p = p[:(len(p)+1)/2]
		}
		if err := k.grow(f.node, len(f.data)+len(p)); err != nil {
			return err
		}
		f.data, n = f.data+string(p), len(p)
		return nil
	})
	return n, err
}

func (k *kernel) Fallocate(fd int, size int64) error {
	f := k.file(fd)
	return k.do("allocate", f.path, func(kind) error { return k.grow(f.node, int(size)) })
}

func (k *kernel) Truncate(fd int) error {
	f := k.file(fd)
	return k.do("truncate", f.path, func(kind) error { f.data = ""; return nil })
}

func (k *kernel) Fchown(fd, uid, gid int) error {
	f := k.file(fd)
	return k.do("chown", f.path, func(kind) error { f.owner = disk.Owner{UID: uid, GID: gid}; return nil })
}

func (k *kernel) Fchmod(fd int, mode uint32) error {
	f := k.file(fd)
	return k.do("chmod", f.path, func(kind) error { f.mode = f.mode&unix.S_IFMT | mode; return nil })
}

func (k *kernel) Fsync(fd int) error {
	f := k.file(fd)
	// Syncs that are made at once end in an order that the seed alone decides: no two take equally long.
	const prime = 1021
	time.Sleep(time.Duration(1 + f.number*(1+k.seed%(prime-1))%prime))
	return k.do("fsync", f.path, func(fault kind) error {
		if fault == ioError {
			f.dropped = !f.isFolder() && f.data != f.synced.data
			return unix.EIO
		}
		f.sync()
		return nil
	})
}

func (k *kernel) Mkdirat(dir int, name string, mode uint32) error {
	f := k.file(dir)
	return k.do("mkdir", f.child(name), func(kind) error {
		if f.entries[name] != nil {
			return unix.EEXIST
		}
		n, err := k.create(unix.S_IFDIR | mode)
		if err == nil {
			f.link(name, n)
		}
		return err
	})
}

func (k *kernel) Renameat(dir int, from, to string) error {
	f := k.file(dir)
	return k.do("rename", f.child(to), func(kind) error {
		n, old := f.entries[from], f.entries[to]
		if n == nil {
			return unix.ENOENT
		}
		f.link(to, n)
		f.link(from, nil)
		k.reclaim(old)
		return nil
	})
}

func (k *kernel) Unlinkat(dir int, name string, _ int) error {
	f := k.file(dir)
	return k.do("unlink", f.child(name), func(kind) error {
		n := f.entries[name]
		if n == nil {
			return unix.ENOENT
		} else if len(n.entries) > 0 {
			return unix.ENOTEMPTY
		}
		f.link(name, nil)
		k.reclaim(n)
		return nil
	})
}

func (k *kernel) TryLock(fd int) error {
	f := k.file(fd)
	return k.do("lock", f.path, func(kind) error {
		if f.locked {
			return unix.EWOULDBLOCK
		}
		f.locked, f.holdsLock = true, true
		return nil
	})
}
