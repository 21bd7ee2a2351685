package disk

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// makeFolders makes the missing folders. The last gets owner and mode. Those above it go to owner only inside
// a folder that is already theirs, such as a home.
func (p *place) makeFolders(owner *Owner, mode uint32) error {
	for i, name := range p.missing {
		if err := p.anchor(owner); err != nil {
			return err
		}
		folderOwner, folderMode := owner, uint32(0o755)
		if last := i == len(p.missing)-1; last && mode != 0 {
			folderMode = mode
		} else if !last && owner != nil && p.dir().Owner.UID != owner.UID {
			folderOwner = nil
		}
		if err := p.makeFolder(name, folderOwner, folderMode); err != nil {
			return err
		}
		if err := p.descend(p.dir().fd, name); err != nil {
			return err
		}
		p.fs.reached.Delete(p.dir().id()) // the number may be that of a folder which was removed
	}
	p.missing = nil
	return p.anchor(owner)
}

// anchor makes the way durable before anything is put in a folder for somebody else. Otherwise a power cut
// could give that folder its temporary name back, with secrets in it, and keep it from being made again.
func (p *place) anchor(owner *Owner) error {
	if owner == nil {
		return nil
	}
	return p.fs.syncFolders([]*place{p}, false)
}

func (p *place) makeFolder(name string, owner *Owner, mode uint32) error {
	k, parent := p.fs.k, p.dir().fd
	// A folder for somebody else gets its name last. Otherwise a crash before the chown would leave one that
	// is closed to its owner, and that the next run takes for the administrator's own.
	draft := name
	if owner != nil {
		draft = temporary(name)
		_ = k.Unlinkat(parent, draft, unix.AT_REMOVEDIR)
	}
	if err := k.Mkdirat(parent, draft, mode); err != nil {
		if owner == nil && errors.Is(err, unix.EEXIST) {
			return nil
		}
		return err
	}
	fd, err := k.Openat(parent, draft, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer k.Close(fd)
	if p.foreign {
		// The parent's owner may have renamed some other folder to this name, to be given it.
		if names, err := k.Names(fd); err != nil || len(names) > 0 {
			return fmt.Errorf("%q is %w", name, ErrUnsafeLink)
		}
	}
	if err := p.fs.grant(fd, owner, mode); err != nil || draft == name {
		return err
	}
	if err := p.sync(folder{fd: fd}); err != nil {
		return err
	}
	return k.Renameat(parent, draft, name)
}
