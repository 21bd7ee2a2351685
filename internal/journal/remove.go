package journal

import (
	"path/filepath"
	"strings"
)

// Remove durably forgets a join.
func (w *Writer) Remove(name string) error { return w.FS.Remove(w.path(name)) }

// RemoveLeftovers removes the records that were set aside or half written, which hold credentials too.
func (w *Writer) RemoveLeftovers() error {
	files, err := w.FS.List(w.Dir)
	for _, file := range files {
		if strings.Contains(file, suffix+".damaged-") || strings.HasSuffix(file, suffix+".tokenjoin") {
			if err := w.FS.Remove(filepath.Join(w.Dir, file)); err != nil {
				return err
			}
		}
	}
	return err
}
