package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// ErrBusy means that the journal's lock was not released in time.
var ErrBusy = errors.New("another tokenjoin is still at work")

const lockName = "lock"

// Writer is the right to change a store. One lock covers all joins, because several may share a folder or a key.
type Writer struct {
	Store
	Unlock func()
	// rooted is set after the first save. Until then, a record that needs no change may still be unsynced.
	rooted bool
}

// TryLock returns the store's only Writer, or fails with [disk.ErrLocked].
func (s Store) TryLock() (*Writer, error) {
	unlock, err := s.FS.TryLock(filepath.Join(s.Dir, lockName))
	if err != nil {
		return nil, err
	}
	return &Writer{Store: s, Unlock: unlock}, nil
}

// Lock waits for the store's only Writer. It polls because a blocking flock cannot be given a deadline.
func (s Store) Lock(ctx context.Context, log *slog.Logger) (*Writer, error) {
	const announceAt = 128 * time.Millisecond
	for pause := time.Millisecond; ; pause = min(2*pause, announceAt+1) {
		w, err := s.TryLock()
		if !errors.Is(err, disk.ErrLocked) {
			return w, err
		}
		if pause == announceAt {
			log.Info("waiting for another tokenjoin to finish")
		}
		if !retry.Sleep(ctx, pause) {
			return nil, fault.New(fault.Unreachable, "%w in %s", ErrBusy, s.Dir).Next("let it finish, then run again")
		}
	}
}

// Save makes a record durable.
func (w *Writer) Save(name string, record *Record) error {
	file, err := w.File(name, record)
	if err != nil {
		return err
	}
	if w.rooted {
		return w.FS.Rewrite(file)
	}
	_, err = w.FS.Write(file)
	w.rooted = err == nil
	return err
}

// Remove durably forgets a join.
func (w *Writer) Remove(name string) error {
	if err := w.SetRevocations(name, ""); err != nil {
		return err
	}
	return w.FS.Remove(w.path(name))
}

const setAside = suffix + ".damaged-"

// SetAside keeps a copy of a damaged record, which may hold the only copy of a key, and returns where.
func (w *Writer) SetAside(name string) (string, error) {
	data, err := w.FS.Read(w.path(name), maxSize)
	if err != nil {
		return "", err
	}
	path := filepath.Join(w.Dir, name+setAside+checksum(1, data)[:8])
	_, err = w.FS.Write(disk.File{Path: path, Data: data, Mode: 0o600})
	return path, err
}

// CheckWhole is for a command that must know of all credentials. It fails with [ErrDamaged] while an earlier record
// of the join is set aside, and no later join has replaced that one's credentials.
func (s Store) CheckWhole(name string, record *Record) error {
	if record.Granted() || record.Left != nil {
		return nil
	}
	files, err := s.FS.List(s.Dir)
	for _, file := range files {
		if strings.HasPrefix(file, name+setAside) {
			return fmt.Errorf("the journal %s %w", filepath.Join(s.Dir, file), ErrDamaged)
		}
	}
	return err
}

// RemoveLeftovers removes the records that were set aside or half written, which hold credentials too.
func (w *Writer) RemoveLeftovers() error {
	files, err := w.FS.List(w.Dir)
	for _, file := range files {
		if strings.Contains(file, setAside) || strings.HasSuffix(file, suffix+".tokenjoin") {
			if err := w.FS.Remove(filepath.Join(w.Dir, file)); err != nil {
				return err
			}
		}
	}
	// The run that removed a record may have died before syncing that.
	return cmp.Or(err, w.FS.Sync(filepath.Join(w.Dir, lockName)))
}
