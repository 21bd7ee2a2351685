package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on one look-up.
const maxLinks = 40

// place is a path that was resolved one descriptor at a time, so that nothing can be swapped under it.
type place struct {
	fs   *FS
	path string
	// chain runs from the root to the deepest folder that exists.
	chain []folder
	// missing are the folders still to be made between there and name.
	missing []string
	name    string
	// existing describes name, or is nil when there is no such file.
	existing *Info
	// foreign is set when another user can change some folder on the way.
	foreign bool
}

type folder struct {
	fd int
	Info
}

func (p *place) dir() folder { return p.chain[len(p.chain)-1] }

func (p *place) close() { p.ascendTo(0) }

func (p *place) ascendTo(depth int) {
	for _, f := range p.chain[depth:] {
		_ = p.fs.k.Close(f.fd)
	}
	p.chain = p.chain[:depth]
}

// trusted reports whether uid could do no more through us than by itself. In a user namespace the machine's
// root shows as whoever owns "/".
func (p *place) trusted(uid int) bool {
	return uid == 0 || uid == p.fs.self || uid == p.chain[0].Owner.UID
}

func (p *place) descend(parent int, name string) error {
	fd, err := p.fs.k.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	info, err := p.fs.k.Stat(fd, "")
	p.chain = append(p.chain, folder{fd, info})
	shared := info.Mode&0o002 != 0 && info.Mode&unix.S_ISVTX == 0
	p.foreign = p.foreign || shared || !p.trusted(info.Owner.UID)
	return err
}

// resolve finds path. It follows a link only if nobody but root or this user could have put it there.
func (d *FS) resolve(path string) (*place, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	p := &place{fs: d, path: path}
	if err = p.descend(unix.AT_FDCWD, "/"); err == nil {
		err = p.walk(split(path))
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func split(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func (p *place) walk(parts []string) error {
	for links := 0; len(parts) > 0; {
		name, rest := parts[0], parts[1:]
		info, err := p.fs.k.Stat(p.dir().fd, name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			p.missing, p.name = parts[:len(rest)], parts[len(rest)]
			return nil
		case err != nil:
			return err
		case info.is(unix.S_IFLNK):
			if links++; links > maxLinks {
				return unix.ELOOP
			}
			target, err := p.follow(name, info)
			if err != nil {
				return err
			}
			rest = append(target, rest...)
		case len(rest) == 0:
			p.name, p.existing = name, &info
			return nil
		default:
			if err := p.descend(p.dir().fd, name); err != nil {
				return err
			}
		}
		parts = rest
	}
	root := p.dir().Info
	p.name, p.existing = ".", &root
	return nil
}

func (p *place) follow(name string, link Info) ([]string, error) {
	if p.foreign || !p.trusted(link.Owner.UID) {
		return nil, fmt.Errorf("%q is %w", name, ErrUnsafeLink)
	}
	target, err := p.fs.k.Readlinkat(p.dir().fd, name)
	if filepath.IsAbs(target) {
		p.ascendTo(1)
	}
	return split(target), err
}

// open opens the regular file at p.
func (p *place) open(flags int) (int, Info, error) {
	if p.existing == nil {
		return -1, Info{}, unix.ENOENT
	}
	if !p.existing.Regular() {
		return -1, Info{}, ErrNotRegular
	}
	// Without O_NONBLOCK, a pipe swapped in since the look-up would hang the boot.
	fd, err := p.fs.k.Openat(p.dir().fd, p.name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return -1, Info{}, err
	}
	info, err := p.fs.k.Stat(fd, "")
	switch {
	case err != nil:
	case !info.Regular():
		err = ErrNotRegular
	case p.foreign && info.Links > 1 && info.Owner.UID != p.dir().Owner.UID:
		err = fmt.Errorf("%q is %w", p.name, ErrUnsafeLink)
	default:
		return fd, info, nil
	}
	_ = p.fs.k.Close(fd)
	return -1, Info{}, err
}
