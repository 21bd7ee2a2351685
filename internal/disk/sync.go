package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Sync makes durable a file that another program has written.
func (d *FS) Sync(path string) error {
	p, err := d.resolve(path)
	if err != nil {
		return explain("sync", path, err)
	}
	defer p.close()
	return explain("sync", path, cmp.Or(p.syncExisting(), p.sync(p.dir())))
}

// syncFolders makes the way to each place durable, and with own the entries of its folder too. The way to a
// folder is synced once in a process.
func (d *FS) syncFolders(places []*place, own bool) error {
	var syncs []func() error
	var reached [][2]uint64
	seen := map[[2]uint64]bool{}
	add := func(p *place, f folder, run func(folder) error) {
		if seen[f.id()] {
			return
		}
		seen[f.id()] = true
		syncs = append(syncs, func() error {
			return explain("sync the folder of", p.path, run(f))
		})
	}
	for _, p := range places {
		if own {
			add(p, p.dir(), p.sync)
		}
	}
	for _, p := range places {
		for i, f := range slices.Backward(p.chain) {
			if _, known := d.reached.Load(f.id()); known || i == 0 || p.chain[i-1].Device != f.Device {
				break
			}
			add(p, p.chain[i-1], p.syncIfOurs)
			reached = append(reached, f.id())
		}
	}
	err := together(syncs)
	for _, id := range reached {
		if err == nil {
			d.reached.Store(id, true)
		}
	}
	return err
}

// together runs syncs at once, which lets the file system serve them all with one commit.
func together(syncs []func() error) error {
	if len(syncs) == 1 {
		return syncs[0]()
	}
	errs := make([]error, len(syncs))
	var wg sync.WaitGroup
	for i, run := range syncs {
		wg.Go(func() { errs[i] = run() })
	}
	wg.Wait()
	return cmp.Or(errs...)
}

// syncExisting covers a file that some other program wrote, which need not have synced it.
func (p *place) syncExisting() error {
	fd, _, err := p.open(unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer p.fs.k.Close(fd)
	if err := p.fs.k.Fsync(fd); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
}

// sync makes the entries of a folder durable.
func (p *place) sync(f folder) error {
	fd, err := p.fs.k.Openat(f.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer p.fs.k.Close(fd)
	if err := p.fs.k.Fsync(fd); !errors.Is(err, unix.EINVAL) { // EINVAL: this file system has nothing to sync
		return err
	}
	return nil
}

// syncIfOurs passes over a folder in which this user can have changed nothing.
func (p *place) syncIfOurs(f folder) error {
	if err := p.sync(f); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
}
