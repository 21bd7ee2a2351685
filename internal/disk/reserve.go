package disk

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// slack is held for each file and folder on top of its known size, for what only the server's answer tells.
const slack = 16 << 10

// Reserve proves that files could be written, and holds the room for them until release is called. It leaves
// nothing in any folder, even if the process dies.
func (d *FS) Reserve(files ...File) (release func(), err error) {
	r := &reservation{fs: d, folders: map[string]bool{}}
	for _, f := range files {
		if err := r.add(f); err != nil {
			r.release()
			return nil, explain("write", f.Path, err)
		}
	}
	for _, room := range r.rooms {
		if err := d.allocate(room.fd, room.size); err != nil {
			r.release()
			return nil, explain("write", room.path, err)
		}
	}
	return r.release, nil
}

// reservation holds a nameless file for each file and folder to come, since a disk can run out of inodes as
// well as blocks. One of them in each folder holds the blocks for all.
type reservation struct {
	fs      *FS
	held    []int
	folders map[string]bool
	rooms   []*room
}

type room struct {
	folder   [2]uint64
	path     string
	fd, size int
}

func (r *reservation) release() {
	for _, fd := range r.held {
		_ = r.fs.k.Close(fd)
	}
	r.held = nil
}

func (r *reservation) add(f File) error {
	p, err := r.fs.resolve(f.Path)
	if err != nil {
		return err
	}
	defer p.close()
	if len(f.Data) > 0 && p.holds(f) {
		return nil
	}
	if err := p.replaceable(); err != nil {
		return err
	}
	inodes := 1
	for dir := filepath.Dir(f.Path); inodes <= len(p.missing) && !r.folders[dir]; dir = filepath.Dir(dir) {
		r.folders[dir] = true
		inodes++
	}
	for range inodes {
		fd, err := p.nameless()
		if err != nil {
			return err
		}
		r.held = append(r.held, fd)
		if err := r.fs.grant(fd, p.ownerFor(f), 0o600); err != nil {
			return ownerError(err)
		}
	}
	id := p.dir().id()
	i := slices.IndexFunc(r.rooms, func(room *room) bool { return room.folder == id })
	if i < 0 {
		// There is time for this now, while the server is being reached.
		if err := r.fs.syncFolders([]*place{p}, false); err != nil {
			return err
		}
		i, r.rooms = len(r.rooms), append(r.rooms, &room{folder: id, path: f.Path, fd: r.held[len(r.held)-1]})
	}
	r.rooms[i].size += len(f.Data) + inodes*slack
	return nil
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
