package disk

import (
	"crypto/rand"
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// slack is held for each file and folder on top of its known size, for what only the server's answer tells.
const slack = 16 << 10

// Reserve proves that files could be written, and holds the room for them until release is called. It leaves
// nothing in any folder, even if the process dies.
func (d *FS) Reserve(files ...File) (release func(), err error) {
	var held []int
	release = func() {
		for _, fd := range held {
			_ = d.k.Close(fd)
		}
		held = nil
	}
	folders := map[string]bool{}
	for _, f := range files {
		if held, err = d.reserve(f, held, folders); err != nil {
			release()
			return nil, explain("write", f.Path, err)
		}
	}
	return release, nil
}

func (d *FS) reserve(f File, held []int, folders map[string]bool) ([]int, error) {
	p, err := d.resolve(f.Path)
	if err != nil {
		return held, err
	}
	defer p.close()
	if len(f.Data) > 0 && p.holds(f) {
		return held, nil
	}
	if err := p.replaceable(); err != nil {
		return held, err
	}
	// A disk can run out of inodes as well as blocks, so each missing folder holds one too.
	size, inodes := len(f.Data)+slack, 1
	for dir, n := filepath.Dir(f.Path), 0; n < len(p.missing) && !folders[dir]; dir, n = filepath.Dir(dir), n+1 {
		folders[dir] = true
		inodes++
	}
	for range inodes {
		fd, err := p.nameless()
		if err != nil {
			return held, err
		}
		held = append(held, fd)
		if err := d.grant(fd, p.ownerFor(f), 0o600); err != nil {
			return held, ownerError(err)
		}
		if err := d.allocate(fd, size); err != nil {
			return held, err
		}
		size = slack
	}
	return held, nil
}

// ownerError rewords what chown says of a user that has no id in this namespace.
func ownerError(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return errors.New("its owner has no id in this user namespace")
	}
	return err
}

// nameless opens a new file that has no name.
func (p *place) nameless() (int, error) {
	fd, err := p.fs.k.Openat(p.dir().fd, ".", unix.O_WRONLY|unix.O_TMPFILE, 0o600)
	if !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.EISDIR) {
		return fd, err
	}
	name := temporary(rand.Text())
	if fd, err = p.create(name); err != nil {
		return -1, err
	}
	if err := p.fs.k.Unlinkat(p.dir().fd, name, 0); err != nil {
		_ = p.fs.k.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (d *FS) allocate(fd, size int) error {
	if err := d.k.Fallocate(fd, int64(size)); !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	filler := make([]byte, size)
	_, _ = rand.Read(filler) // zeros would compress to nothing
	return d.fill(fd, filler)
}
