package cloudconfig

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/stream"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

const (
	logDir  = "/var/log"
	diskDir = "/dev/disk/by-label"
	// maxCache leaves room for a pickle, which holds user-data more than once.
	maxCache = 4 * userdata.MaxSize
)

// caches lists every file in which cloud-init may have put user-data or metadata, for this instance or an
// earlier one. Their names change between versions, so whole folders are taken.
func (s *Source) caches() []string {
	var paths []string
	add := func(path string, entry fs.DirEntry, err error) error {
		// These are many, and each holds only a process id and a time.
		if err == nil && entry.IsDir() && entry.Name() == "sem" {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	}
	for _, path := range s.given {
		if !stream.Is(path) {
			paths = append(paths, path)
		}
	}
	if !exists(s.path(libDir)) && !exists(s.path(runDir)) {
		return paths
	}
	tops := []string{runDir, libDir, "/etc/cloud/cloud.cfg.d", "/var/lib/waagent/ovf-env.xml"}
	for _, top := range append(tops, s.logs()...) {
		if top, err := filepath.EvalSymlinks(s.path(top)); err == nil {
			_ = filepath.WalkDir(top, add) // which never fails
		}
	}
	for _, label := range []string{"cidata", "CIDATA", "config-2", "CONFIG-2"} {
		paths = append(paths, s.path(diskDir, label))
	}
	return paths
}

func (s *Source) within(dir, path string) bool { return strings.HasPrefix(path, s.path(dir)+"/") }

// stamp tells whether a file has changed.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return stamp{}
	}
	return stamp{stat.Ino, stat.Size, stat.Ctim}
}

// Cached implements [source.Source].
func (s *Source) Cached(_ context.Context, match func(string) bool) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(s.caches(), func(path string) bool { return !s.holds(path, match) })
}

func (s *Source) holds(path string, match func(string) bool) bool {
	info, err := os.Stat(path)
	if err != nil || s.barren[path] == stampOf(info) {
		return false
	} else if s.isLog(path, info) {
		return s.logHolds(path, match)
	}
	data, err := s.readCache(path)
	asked := false
	found := redact.Holds(data, func(text string) bool {
		asked = true
		return match(text)
	})
	if err == nil && !asked {
		s.barren[path] = stampOf(info)
	}
	return found
}

// readCache reads a file, or the start of a seed disk, on which a file lies in one piece.
func (s *Source) readCache(path string) ([]byte, error) {
	if !s.within(diskDir, path) {
		return s.fs.Read(path, maxCache)
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // udev made the name.
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, userdata.MaxSize))
}
