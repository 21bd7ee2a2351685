package disk

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Remove durably deletes a regular file, and the symbolic link through which path reaches it. A file that is
// already gone is no error.
func (d *FS) Remove(path string) error {
	return explain("remove", path, d.remove(path))
}

// RemoveAll is [FS.Remove] for several files, in order. It returns those that were there.
func (d *FS) RemoveAll(paths ...string) (removed []string, err error) {
	synced := map[string]bool{}
	for _, path := range paths {
		switch {
		case !d.Missing(path):
			if err := d.Remove(path); err != nil {
				return removed, err
			}
			removed = append(removed, path)
		case !synced[filepath.Dir(path)]:
			// The run that removed it may have died before syncing that.
			if err := d.syncAbsence(path); err != nil {
				return removed, explain("remove", path, err)
			}
		}
		synced[filepath.Dir(path)] = true
	}
	return removed, nil
}

func (d *FS) syncAbsence(path string) error {
	p, err := d.resolve(path)
	if err != nil {
		return err
	}
	defer p.close()
	if len(p.missing) > 0 {
		return nil
	}
	return p.syncIfOurs(p.dir())
}

func (d *FS) remove(path string) error {
	p, err := d.resolve(path)
	if err != nil {
		return err
	}
	defer p.close()
	if p.existing != nil {
		if err := p.unlink(); err != nil {
			return err
		}
	}
	d.removeLink(path)
	return p.sync(p.dir())
}

func (p *place) unlink() error {
	if !p.existing.Regular() {
		return ErrNotRegular
	}
	// The content would live on under its other names. But the other name of a temporary file is the real one,
	// when a power cut has left half of a rename.
	if p.existing.Links > 1 && !isTemporary(p.name) {
		fd, _, err := p.open(unix.O_WRONLY)
		if err != nil {
			return err
		}
		defer p.fs.k.Close(fd)
		if err := p.fs.k.Truncate(fd); err != nil {
			return err
		}
		if err := p.fs.k.Fsync(fd); err != nil {
			return err
		}
	}
	return p.fs.k.Unlinkat(p.dir().fd, p.name, 0)
}

// removeLink tidies away a link that now leads nowhere. It holds no secret, so a failure does not matter.
func (d *FS) removeLink(path string) {
	p, err := d.resolve(filepath.Dir(path))
	if err != nil {
		return
	}
	defer p.close()
	if p.existing == nil || p.descend(p.dir().fd, p.name) != nil {
		return
	}
	if info, err := d.k.Stat(p.dir().fd, filepath.Base(path)); err == nil && info.is(unix.S_IFLNK) {
		_ = d.k.Unlinkat(p.dir().fd, filepath.Base(path), 0)
	}
}
