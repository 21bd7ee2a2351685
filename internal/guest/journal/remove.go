package journal

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Remove durably forgets a join.
func (w *Writer) Remove(name string) error { return w.FS.Remove(w.path(name)) }

// LoadWhole is [Store.Load] for a command that must know of all credentials. It also fails with [ErrDamaged]
// while an earlier record is set aside, and no later join has replaced that one's credentials.
func (s Store) LoadWhole(name string) (*Record, error) {
	record, err := s.Load(name)
	if err != nil || record.Current != nil || record.Left != nil {
		return record, err
	}
	files, err := s.FS.List(s.Dir)
	for _, file := range files {
		if strings.HasPrefix(file, name+suffix+".damaged-") {
			return nil, fmt.Errorf("the journal %s %w", filepath.Join(s.Dir, file), ErrDamaged)
		}
	}
	return record, err
}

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
