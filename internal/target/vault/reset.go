package vault

import (
	"github.com/tokenjoin/tokenjoin/internal/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/journal"
)

// Reset implements [join.Resetter].
func (s *session) Reset(attempt *journal.Attempt) ([]string, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	out, err := credfolder.Open(s.FS, s.Spec, m.Dir, "")
	if err != nil {
		return nil, err
	}
	return out.Clear(attempt.Files...)
}
