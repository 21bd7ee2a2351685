package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// Read returns the content of a regular file of at most limit bytes.
func (d *FS) Read(path string, limit int) ([]byte, error) {
	p, err := d.resolve(path)
	if err != nil {
		return nil, explain("read", path, err)
	}
	defer p.close()
	data, err := p.read(limit)
	return data, explain("read", path, err)
}

// ReadIfPresent is [FS.Read], but gives nil for a file that does not exist.
func (d *FS) ReadIfPresent(path string, limit int) ([]byte, error) {
	data, err := d.Read(path, limit)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (p *place) read(limit int) ([]byte, error) {
	fd, _, err := p.open(unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer p.fs.k.Close(fd)
	var data []byte
	for len(data) <= limit {
		data = slices.Grow(data, 4096)
		n, err := p.fs.k.Read(fd, data[len(data):cap(data)])
		if n <= 0 {
			return data, err
		}
		data = data[:len(data)+n]
	}
	return nil, fmt.Errorf("%w: the limit is %d KiB", ErrTooLarge, limit>>10)
}

// Stat describes the file at path.
func (d *FS) Stat(path string) (Info, error) {
	p, err := d.resolve(path)
	if err != nil {
		return Info{}, explain("find", path, err)
	}
	defer p.close()
	if p.existing == nil {
		return Info{}, explain("find", path, unix.ENOENT)
	}
	return *p.existing, nil
}

// Holds reports whether a file is already as it should be.
func (d *FS) Holds(f File) bool {
	p, err := d.resolve(f.Path)
	if err != nil {
		return false
	}
	defer p.close()
	return p.holds(f)
}

// Missing reports whether there certainly is nothing at path.
func (d *FS) Missing(path string) bool {
	_, err := d.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// List returns the sorted names in a folder. One that does not exist is empty.
func (d *FS) List(path string) ([]string, error) {
	p, err := d.resolve(path)
	if err != nil {
		return nil, explain("list", path, err)
	}
	defer p.close()
	if p.existing == nil {
		return nil, nil
	}
	fd, err := d.k.Openat(p.dir().fd, p.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, explain("list", path, err)
	}
	defer d.k.Close(fd)
	names, err := d.k.Names(fd)
	slices.Sort(names)
	return names, explain("list", path, err)
}

// ClosedTo reports whether some folder above path certainly keeps user out.
func (d *FS) ClosedTo(user Owner, path string) bool {
	p, err := d.resolve(path)
	if err != nil {
		return false
	}
	defer p.close()
	return user.UID != 0 && slices.ContainsFunc(p.chain, func(f folder) bool {
		return f.Owner.UID != user.UID && f.Mode&0o011 == 0
	})
}
