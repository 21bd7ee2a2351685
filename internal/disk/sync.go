package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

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
	add := func(p *place, f folder, above bool) {
		if seen[f.id()] {
			return
		}
		seen[f.id()] = true
		syncs = append(syncs, func() error {
			err := p.sync(f)
			if above && (errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)) {
				return nil // then we made no entry in it
			}
			return explain("sync the folder of", p.path, err)
		})
	}
	for _, p := range places {
		if own {
			add(p, p.dir(), false)
		}
	}
	for _, p := range places {
		for i, f := range slices.Backward(p.chain) {
			if _, known := d.reached.Load(f.id()); known || i == 0 || p.chain[i-1].Device != f.Device {
				break
			}
			add(p, p.chain[i-1], true)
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
