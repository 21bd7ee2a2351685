package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Sync makes durable a file that another program has written.
func (d *FS) Sync(path string) error {
	p, err := d.resolve(path)
	if err != nil {
		return explain("sync", path, err)
	}
	defer p.close()
	fd, _, err := p.open(unix.O_RDONLY)
	if err != nil {
		return explain("sync", path, err)
	}
	defer d.k.Close(fd)
	return explain("sync", path, errors.Join(d.k.Fsync(fd), p.sync(p.dir())))
}
