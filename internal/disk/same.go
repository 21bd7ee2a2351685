package disk

import (
	"fmt"
	"path/filepath"
)

// Identify returns a text that is equal for two paths just when writing them would replace the same file,
// whatever links lead there. The file need not exist. A path that cannot be followed is equal only to itself.
func (d *FS) Identify(path string) string {
	p, err := d.resolve(path)
	if err != nil {
		return filepath.Clean(path)
	}
	defer p.close()
	return fmt.Sprint(p.dir().id(), filepath.Join(filepath.Join(p.missing...), p.name))
}
