package journal

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// DefaultDir is where state is kept unless --state-dir says otherwise.
const DefaultDir = "/var/lib/tokenjoin"

const (
	format  = 1
	suffix  = ".json"
	maxSize = 32 << 20
)

// Errors that callers and tests tell apart.
var (
	ErrDamaged = errors.New("is damaged")
	ErrNewer   = errors.New("was written by a newer tokenjoin")
)

// Store is a folder with a file for each join.
type Store struct {
	FS  *disk.FS
	Dir string
}

// envelope lets a reader tell damage from state, and an unknown format from both.
type envelope struct {
	Format int             `json:"format"`
	SHA256 string          `json:"sha256"`
	Record json.RawMessage `json:"record"`
}

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (s Store) path(name string) string { return filepath.Join(s.Dir, name+suffix) }

// Names lists the joins that have a record.
func (s Store) Names() ([]string, error) {
	files, err := s.FS.List(s.Dir)
	var names []string
	for _, file := range files {
		if name, ok := strings.CutSuffix(file, suffix); ok && config.CheckName(name) == nil {
			names = append(names, name)
		}
	}
	return names, err
}

// Load returns a join's record, which is empty if it has none. It needs no lock: a record is replaced whole.
func (s Store) Load(name string) (*Record, error) {
	path := s.path(name)
	data, err := s.FS.Read(path, maxSize)
	if errors.Is(err, fs.ErrNotExist) {
		return &Record{}, nil
	} else if err != nil {
		return nil, err
	}
	record, err := decode(data)
	if errors.Is(err, ErrNewer) {
		return nil, fault.New(fault.Local, "the journal %s %w", path, err).Next("upgrade tokenjoin; nothing was changed")
	} else if err != nil {
		return nil, fault.New(fault.Local, "the journal %s %w", path, err).
			Next("the credentials were left as they are; to start a new journal, give this machine a fresh token")
	}
	record = cmp.Or(s.staged(path, record), record)
	for _, attempt := range record.attempts() {
		attempt.Spec.Name = name
		// Targets add to the details, and an empty map is not stored.
		for _, answer := range append([]*Grant{attempt.Answer}, attempt.Retired...) {
			if answer != nil && answer.Details == nil {
				answer.Details = map[string]string{}
			}
		}
	}
	return record, nil
}

// staged returns the answer to a record's claim, if a run died between writing that and renaming it into place.
// Some servers answer only once, and the sync in between is the longest part of the window for losing it.
func (s Store) staged(path string, record *Record) *Record {
	if record.Next == nil || record.Next.Token == "" || record.Next.Refusal != "" {
		return nil
	}
	data, _ := s.FS.Read(disk.Leftover(path), maxSize)
	if later, err := decode(data); err == nil && later.Current != nil && later.Current.Token == record.Next.Token {
		return later
	}
	return nil
}

func decode(data []byte) (*Record, error) {
	var e envelope
	var record Record
	err := json.Unmarshal(data, &e)
	switch {
	case e.Format > format: // whose other fields may have other types
		return nil, ErrNewer
	case err != nil || e.Format < 1:
		return nil, fmt.Errorf("%w: it is not a whole record", ErrDamaged)
	case e.SHA256 != checksum(e.Record):
		return nil, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	case json.Unmarshal(e.Record, &record) != nil || !record.usable():
		return nil, fmt.Errorf("%w: its fields make no sense", ErrDamaged)
	}
	return &record, nil
}

// File returns a record as it would be stored.
func (s Store) File(name string, record *Record) (disk.File, error) {
	body, err := json.Marshal(record)
	if err != nil {
		return disk.File{}, err
	}
	data, err := json.Marshal(envelope{format, checksum(body), body})
	return disk.File{Path: s.path(name), Data: append(data, '\n'), Mode: 0o600, DirMode: 0o700}, err
}

// Writer is the right to change a store. One lock covers all joins, because several may share a folder or a key.
type Writer struct {
	Store
	Unlock func()
	// rooted is set after the first save. Until then, a record that needs no change may still be unsynced.
	rooted bool
}

// TryLock returns the store's only Writer, or fails with [disk.ErrLocked].
func (s Store) TryLock() (*Writer, error) {
	unlock, err := s.FS.TryLock(filepath.Join(s.Dir, "lock"))
	if err != nil {
		return nil, err
	}
	return &Writer{Store: s, Unlock: unlock}, nil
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

// SetAside keeps a copy of a damaged record, which may hold the only copy of a key, and returns where.
func (w *Writer) SetAside(name string) (string, error) {
	data, err := w.FS.Read(w.path(name), maxSize)
	if err != nil {
		return "", err
	}
	path := fmt.Sprintf("%s.damaged-%.8s", w.path(name), checksum(data))
	_, err = w.FS.Write(disk.File{Path: path, Data: data, Mode: 0o600})
	return path, err
}
