package cloudconfig

import (
	"encoding/json"
	"hash/crc32"
	"slices"

	"golang.org/x/sys/unix"
)

// A log grows for as long as the machine lives, and every boot searches it. So a bookmark says how far it has been
// searched. That is kept in an extended attribute of the log, which follows a rotation and goes with the file. If it is
// lost, or the file system has none, the log is searched whole.
const bookmarkAttribute = "user.tokenjoin.searched"

const (
	// anchor is how much before the bookmark is searched again, and tells a log that was truncated and has grown since.
	anchor = 4 << 10
	// worthSaving is the least progress for which a bookmark is written.
	worthSaving = 64 << 10
)

type stretch struct{ From, To int64 }

// bookmark holds for any token: of the bytes before Searched, only Suspect have anything like one.
type bookmark struct {
	Searched int64
	Sum      uint32
	Suspect  []stretch

	// saved is the bookmark that the file has.
	saved *bookmark
}

// suspect adds a stretch that starts no earlier than the others.
func (b *bookmark) suspect(s stretch) {
	if n := len(b.Suspect); n > 0 && s.From <= b.Suspect[n-1].To {
		b.Suspect[n-1] = stretch{min(s.From, b.Suspect[n-1].From), max(s.To, b.Suspect[n-1].To)}
	} else {
		b.Suspect = append(b.Suspect, s)
	}
}

func (f logFile) sum(end int64) uint32 {
	data := make([]byte, min(max(end, 0), anchor))
	n, _ := f.ReadAt(data, end-int64(len(data)))
	return crc32.ChecksumIEEE(data[:n])
}

// bookmarkOf returns the bookmark that this run or an earlier one has left, if that still fits the log.
func (s *Source) bookmarkOf(f logFile) *bookmark {
	b := s.bookmarks[f.Name()]
	if b == nil {
		b = &bookmark{saved: new(bookmark)}
		data := make([]byte, 4096)
		if n, err := unix.Fgetxattr(int(f.Fd()), bookmarkAttribute, data); err == nil &&
			json.Unmarshal(data[:n], b.saved) == nil {
			b.Searched, b.Sum, b.Suspect = b.saved.Searched, b.saved.Sum, slices.Clone(b.saved.Suspect)
		}
	}
	if b.Searched <= 0 || b.Sum != f.sum(b.Searched) {
		b = &bookmark{saved: new(bookmark)}
	}
	s.bookmarks[f.Name()] = b
	return b
}

// Remember implements [source.Source].
func (s *Source) Remember() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for path := range s.bookmarks {
		f, _, err := s.openLog(path)
		if err != nil {
			continue
		}
		b := s.bookmarkOf(f)
		if news := b.Searched - b.saved.Searched; news >= worthSaving || f.gzipped && news > 0 ||
			b.saved.Searched > 0 && !slices.Equal(b.Suspect, b.saved.Suspect) {
			data, _ := json.Marshal(b) // cannot fail for these types
			_ = unix.Fsetxattr(int(f.Fd()), bookmarkAttribute, data, 0)
		}
		_ = f.Close()
	}
	clear(s.bookmarks)
}
