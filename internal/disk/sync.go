package disk

import "cmp"

// Sync makes durable a file that another program has written.
func (d *FS) Sync(path string) error {
	p, err := d.resolve(path)
	if err != nil {
		return explain("sync", path, err)
	}
	defer p.close()
	return explain("sync", path, cmp.Or(p.syncExisting(), p.sync(p.dir())))
}
