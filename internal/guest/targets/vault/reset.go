package vault

import (
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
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
	out.Unused = map[string]bool{
		credfolder.DropIn: true, credfolder.CAFile: m.Bundle == "",
		credfolder.TokenFile: m.Mode == modeKV, credfolder.DataFile: m.Mode != modeKV,
	}
	return out.Clear(func(string) bool { return false }, attempt.Files...)
}
