package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// TryLock takes the lock file at path, making it and a private folder for it if need be, or fails with
// [ErrLocked]. The kernel releases the lock when the process dies, so it cannot go stale.
func (d *FS) TryLock(path string) (unlock func(), err error) {
	p, err := d.resolve(path)
	if err != nil {
		return nil, explain("lock", path, err)
	}
	defer p.close()
	if err := p.makeFolders(nil, 0o700); err != nil {
		return nil, explain("write", path, err)
	}
	fd, err := d.k.Openat(p.dir().fd, p.name, unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, explain("write", path, err)
	}
	if err := d.k.TryLock(fd); err != nil {
		_ = d.k.Close(fd)
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, explain("lock", path, err)
	}
	return func() { _ = d.k.Close(fd) }, nil
}
