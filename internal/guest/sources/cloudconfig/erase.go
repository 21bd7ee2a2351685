package cloudconfig

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// Conceal implements [source.Source]. Root reads the same values from instance-data-sensitive.json, and no
// source takes a token from either, so this loses none.
func (s *Source) Conceal(ctx context.Context, match func(string) bool) (changed []string, err error) {
	path := s.path(runDir, "instance-data.json")
	if !exists(path) {
		return nil, nil
	}
	found, err := s.scrub(ctx, path, match)
	if found && err == nil {
		changed = []string{path}
	}
	return changed, err
}

// Erase implements [source.Source]. The rest of the file stays as it is, other joins' tokens included.
func (s *Source) Erase(ctx context.Context, e source.Erasure) error {
	path, name := s.split(e.Key)
	if s.within(diskDir, path) {
		if data, _ := s.readCache(path); !redact.Holds(data, e.Spent) {
			return nil
		}
		return &source.ReadOnlyError{Reason: "the seed disk is the platform's; detach it, or make it again without " +
			"the token"}
	}
	found, err := s.scrub(ctx, path, e.Spent)
	if err == nil && !found {
		_ = s.fs.Sync(path) // a run that replaced the file may have died before syncing it
	}
	switch {
	case errors.Is(err, syscall.EROFS), errors.Is(err, disk.ErrFixed):
		return &source.ReadOnlyError{Reason: "the file is mounted from elsewhere, read-only or immutable; take the " +
			"token out where it is writable"}
	case errors.Is(err, redact.ErrNoRoom):
		return &source.ReadOnlyError{Reason: err.Error() + "; remove the file"}
	case err != nil || name == "":
		return err
	}
	// YAML has more ways to spell a string than redaction knows.
	if text, _ := s.Read(ctx, e.Key); !text.Empty() && e.Spent(text.Reveal()) {
		return errSpelling()
	}
	return nil
}

func errSpelling() error {
	return &source.ReadOnlyError{Reason: "the token is spelt in a way that cannot be overwritten in place; edit " +
		"the file"}
}

// scrub overwrites the tokens in a file that match accepts, and reports whether there were any.
func (s *Source) scrub(ctx context.Context, path string, match func(string) bool) (found bool, err error) {
	defer takeTurn(ctx, filepath.Dir(path))()
	if info, err := os.Stat(path); err == nil && s.isLog(path, info) {
		return s.scrubLog(path, match)
	}
	info, err := s.fs.Stat(path)
	var data []byte
	if err == nil {
		data, err = s.readCache(path)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, disk.ErrNotRegular) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	clean, found, partial := redact.Scrub(data, match)
	switch {
	case !found:
		return false, nil
	case info.Links > 1:
		err = overwrite(path, 0, data, clean)
	default:
		_, err = s.fs.Write(disk.File{Path: path, Data: clean, Mode: info.Mode & 0o7777})
	}
	return true, errors.Join(err, partial)
}

// overwrite changes a file where it lies, from offset on. Replacing it would cut a log off from its writer, and
// would leave the token under a file's other names.
func overwrite(path string, offset int64, old, clean []byte) error {
	//nolint:gosec // It was just read, as a regular file.
	f, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err == nil {
		defer f.Close()
		first, end := 0, len(old)
		for first < end && old[first] == clean[first] {
			first++
		}
		for first < end && old[end-1] == clean[end-1] {
			end--
		}
		_, err = f.WriteAt(clean[first:end], offset+int64(first))
		err = errors.Join(err, f.Sync())
	}
	if err != nil {
		return fault.New(fault.Local, "cannot redact a file: %w", err).Next("run again as root")
	}
	return nil
}

// takeTurn keeps `redact`, which must not wait for the journal's lock, from rewriting a file at the same time
// as a join. Any user can lock a folder that they can read, so the wait is short.
func takeTurn(ctx context.Context, dir string) (done func()) {
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for errors.Is(syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		if !retry.Sleep(ctx, 5*time.Millisecond) {
			break
		}
	}
	return func() { _ = syscall.Close(fd) }
}
