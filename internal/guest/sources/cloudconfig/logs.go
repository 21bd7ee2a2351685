package cloudconfig

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/redact"
)

// logs lists cloud-init's logs and their rotated copies, such as cloud-init.log.1 and cloud-init.log-20260101.gz.
func (s *Source) logs() (paths []string) {
	entries, _ := os.ReadDir(s.path(logDir))
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "cloud-init.log") ||
			strings.HasPrefix(name, "cloud-init-output.log") {
			paths = append(paths, filepath.Join(logDir, name))
		}
	}
	return paths
}

// logFile is a file that is never read into memory whole.
type logFile struct {
	*os.File
	gzipped bool
}

// isLog takes in any other cache that is too large to read.
func (s *Source) isLog(path string, info os.FileInfo) bool {
	return info.Mode().IsRegular() && (s.within(logDir, path) || info.Size() > maxCache)
}

func (s *Source) openLog(path string) (logFile, disk.Info, error) {
	info, err := s.fs.Stat(path) // which follows no link that another user could have made
	if err != nil {
		return logFile{}, info, err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // It is one of cloud-init's.
	return logFile{f, filepath.Ext(path) == ".gz"}, info, err
}

// windows shows visit what the file holds in a stretch, and returns where that has ended. A gzip file has only the
// one stretch.
func (f logFile) windows(in stretch, visit func(offset int64, window []byte, done int) error) (end int64, err error) {
	raw := io.NewSectionReader(f, in.From, in.To-in.From)
	var content io.Reader = raw
	if f.gzipped {
		if content, err = gzip.NewReader(raw); err != nil {
			return 0, err
		}
	}
	err = redact.Windows(content, func(offset int64, window []byte, done int) error {
		return visit(in.From+offset, window, done)
	})
	read, _ := raw.Seek(0, io.SeekCurrent)
	return in.From + read, err
}

// search reports whether the log holds a token that match accepts, and moves its bookmark to the end.
func (f logFile) search(b *bookmark, match func(string) bool) (found bool) {
	stretches := b.Suspect
	if info, err := f.Stat(); err == nil && info.Size() > b.Searched {
		if f.gzipped {
			stretches = []stretch{whole}
		} else {
			stretches = append(stretches, stretch{max(0, b.Searched-anchor), whole.To})
		}
	}
	b.Suspect = nil
	for _, in := range stretches {
		end, _ := f.windows(in, func(offset int64, window []byte, _ int) error {
			suspect := false
			holds := redact.Holds(window, func(text string) bool {
				suspect = true
				return match(text)
			})
			if found = found || holds; suspect && f.gzipped {
				b.Suspect = []stretch{whole}
			} else if suspect {
				b.suspect(stretch{offset, offset + int64(len(window))})
			}
			return nil
		})
		b.Searched = max(b.Searched, end)
	}
	b.Sum = f.sum(b.Searched)
	return found
}

var whole = stretch{0, math.MaxInt64}

// logHolds is [Source.holds] for a log. The caller has the lock.
func (s *Source) logHolds(path string, match func(string) bool) bool {
	f, _, err := s.openLog(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.search(s.bookmarkOf(f), match)
}

// scrubLog is [Source.scrub] for a log.
func (s *Source) scrubLog(path string, match func(string) bool) (found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, info, err := s.openLog(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	b := s.bookmarkOf(f)
	if !f.search(b, match) {
		return false, nil
	}
	var partial error
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	for _, in := range b.Suspect {
		_, err := f.windows(in, func(offset int64, window []byte, done int) error {
			clean, changed, failure := redact.Scrub(window, match)
			defer copy(window, clean)
			if partial = errors.Join(partial, failure); f.gzipped {
				_, err := packer.Write(clean[:done])
				return err
			} else if changed {
				return overwrite(path, offset, window, clean)
			}
			return nil
		})
		if err != nil && f.gzipped {
			return true, &source.ReadOnlyError{Reason: "the rotated log is damaged; remove the file"}
		} else if err != nil {
			return true, err
		}
	}
	if f.gzipped {
		_ = packer.Close() // writing to memory never fails
		_, err = s.fs.Write(disk.File{Path: path, Data: packed.Bytes(), Mode: info.Mode & 0o7777})
	} else {
		f.search(b, match) // so that the bookmark forgets the tokens
	}
	return true, errors.Join(err, partial)
}
