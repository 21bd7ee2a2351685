package journal

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

// Snapshot is one reading of every record. The records are shared, so a run that is to change one loads its own.
type Snapshot struct {
	// Names are the joins that have a record.
	Names    []string
	readings map[string]reading
}

// ReadAll reads every record. It decodes only those that have changed since before, which may be nil.
func (s Store) ReadAll(before *Snapshot) (*Snapshot, error) {
	if before == nil {
		before = new(Snapshot)
	}
	all := &Snapshot{readings: map[string]reading{}}
	files, err := s.FS.List(s.Dir)
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, suffix); ok && config.CheckName(name) == nil {
			all.Names, all.readings[name] = append(all.Names, name), s.read(name, before.readings[name])
		}
	}
	return all, err
}

// Record returns a join's record, which is empty if it has none or if it cannot be read.
func (s *Snapshot) Record(name string) *Record {
	if r, ok := s.readings[name]; ok {
		return r.record
	}
	return &Record{}
}

// Err is why a join's record cannot be read.
func (s *Snapshot) Err(name string) error { return s.readings[name].err }

// DiskError returns a failure of the disk itself, after which any record may be out of sight.
func (s *Snapshot) DiskError() error {
	for _, name := range s.Names {
		if _, failed := errors.AsType[syscall.Errno](s.Err(name)); failed {
			return s.Err(name)
		}
	}
	return nil
}

// Where lists the joins whose record is wanted, or cannot be read.
func (s *Snapshot) Where(wanted func(*Record) bool) []string {
	return slices.DeleteFunc(slices.Clone(s.Names), func(name string) bool {
		return s.Err(name) == nil && !wanted(s.Record(name))
	})
}

// Same reports whether a join's record is as it is in other.
func (s *Snapshot) Same(other *Snapshot, name string) bool {
	return (s.Err(name) == nil) == (other.Err(name) == nil) && reflect.DeepEqual(s.Record(name), other.Record(name))
}

// Changed lists the joins whose record is not as it was before.
func (s *Snapshot) Changed(before *Snapshot) []string {
	return slices.DeleteFunc(slices.Concat(s.Names, before.Names), func(name string) bool {
		return s.Same(before, name)
	})
}
