package journal

import (
	"path/filepath"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
)

// Revocations names the entries that a leave has set out to revoke, one a line. It is kept beside the record until
// the outcome is known, so that a leave which gets nowhere need not touch the record.
type Revocations string

func revocation(e *Entry) string { return "(" + e.Kind + " " + e.Role + " " + e.Token + ")\n" }

// With adds an entry.
func (r Revocations) With(e *Entry) Revocations { return r + Revocations(revocation(e)) }

// Has reports whether an entry is named.
func (r Revocations) Has(e *Entry) bool { return strings.Contains(string(r), revocation(e)) }

func (s Store) revocationsPath(name string) string { return filepath.Join(s.Dir, name+".leaving") }

// Revocations is empty unless a leave of the join is under way, or was interrupted.
func (s Store) Revocations(name string) (Revocations, error) {
	data, err := s.FS.ReadIfPresent(s.revocationsPath(name), maxSize)
	return Revocations(data), err
}

// SetRevocations makes them durable, or with none removes their file.
func (w *Writer) SetRevocations(name string, r Revocations) (err error) {
	if path := w.revocationsPath(name); r == "" {
		_, err = w.FS.RemoveAll(disk.Leftover(path), path)
	} else {
		_, err = w.FS.Write(disk.File{Path: path, Data: []byte(r), Mode: 0o600})
	}
	return err
}
