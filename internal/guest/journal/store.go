package journal

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// DefaultDir is where state is kept unless --state-dir says otherwise.
const DefaultDir = "/var/lib/tokenjoin"

const (
	format  = 2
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

// checksum covers the format's number too, from format 2 on. Read as another format, a record would pass for empty.
func checksum(format int, record []byte) string {
	if format > 1 {
		record = fmt.Appendf(nil, "%d %s", format, record)
	}
	sum := sha256.Sum256(record)
	return hex.EncodeToString(sum[:])
}

func (s Store) path(name string) string { return filepath.Join(s.Dir, name+suffix) }

// Load returns a join's record, which is empty if it has none or on an error. It needs no lock, since a record is
// replaced whole.
func (s Store) Load(name string) (*Record, error) {
	r := s.read(name, reading{})
	return r.record, r.err
}

// reading is a record and the bytes that it came from.
type reading struct {
	data   []byte
	record *Record
	err    error
}

// read does not decode again what is as it was before.
func (s Store) read(name string, before reading) reading {
	path := s.path(name)
	data, err := s.FS.Read(path, maxSize)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return reading{record: &Record{}}
	case err != nil:
		return reading{record: &Record{}, err: err}
	case before.data != nil && bytes.Equal(data, before.data) && before.record.Interrupted() == nil:
		return before
	}
	record, err := decode(data)
	if err != nil {
		next := "the credentials were left as they are; to start a new journal, give this machine a fresh token"
		if errors.Is(err, ErrNewer) {
			next = "upgrade tokenjoin; nothing was changed"
		}
		return reading{data, &Record{}, fault.New(fault.Local, "the journal %s %w", path, err).Next("%s", next)}
	}
	if later := s.staged(path, record); later != nil {
		record, data = later, nil
	}
	for _, e := range record.Entries() {
		e.Settings.Name = name
		// Targets add to the details, and an empty map is not stored.
		if e.Grant != nil && e.Grant.Details == nil {
			e.Grant.Details = map[string]string{}
		}
	}
	return reading{data: data, record: record}
}

// staged returns the record with the grant for an interrupted exchange, if a run died between writing that and
// renaming it into place. Some servers answer only once, and the sync in between is the longest part of the window
// for losing the answer.
func (s Store) staged(path string, record *Record) *Record {
	attempt := record.Interrupted()
	if attempt == nil || attempt.Token == "" {
		return nil
	}
	data, _ := s.FS.Read(disk.Leftover(path), maxSize)
	later, err := decode(data)
	granted := func(e *Entry) bool { return e.Grant != nil && e.Token == attempt.Token }
	if err != nil || !slices.ContainsFunc(slices.Concat(later.Pending, later.Active), granted) {
		return nil
	}
	return later
}

func decode(data []byte) (record *Record, err error) {
	var e envelope
	err = json.Unmarshal(data, &e)
	switch {
	case e.Format > format: // whose other fields may have other types
		return nil, ErrNewer
	case err != nil || e.Format < 1:
		return nil, fmt.Errorf("%w: it is not a whole record", ErrDamaged)
	case e.SHA256 != checksum(e.Format, e.Record):
		return nil, fmt.Errorf("%w: its checksum does not match", ErrDamaged)
	case e.Format == 1:
		var old recordV1
		err = json.Unmarshal(e.Record, &old)
		record = old.migrate()
	default:
		err = json.Unmarshal(e.Record, &record)
	}
	if err != nil || record == nil || !record.usable() {
		return nil, fmt.Errorf("%w: its fields make no sense", ErrDamaged)
	}
	return record, nil
}

// usable reports whether a record has what its readers take for granted. It does not validate the settings,
// since a stricter release would then call an older record damaged.
func (r *Record) usable() bool {
	return !slices.Contains(r.Entries(), nil) && !slices.ContainsFunc(r.Entries(), func(e *Entry) bool {
		pending := slices.Contains(r.Pending, e)
		return e.Grant == nil && !pending || e.Renews && (!pending || r.ActiveOf(e.Type) == nil) ||
			slices.ContainsFunc(e.Settings.Run, func(argv []string) bool { return len(argv) == 0 })
	})
}

// File returns a record as it would be stored.
func (s Store) File(name string, record *Record) (disk.File, error) {
	body, failure := json.Marshal(record)
	data, err := json.Marshal(envelope{format, checksum(format, body), body})
	return disk.File{Path: s.path(name), Data: append(data, '\n'), Mode: 0o600, DirMode: 0o700}, cmp.Or(failure, err)
}
