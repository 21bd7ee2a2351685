package consul

import "github.com/tokenjoin/tokenjoin/internal/journal"

// Reset implements [join.Resetter].
func (s *session) Reset(attempt *journal.Attempt) ([]string, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	s.Spec.Owner = "" // who may be gone by now, and is not needed
	out, err := s.folder(m)
	if err != nil {
		return nil, err
	}
	var paths []string
	if m.Mode == modeAutoConfig {
		paths = []string{out.persistedPath(), out.persistedPath() + previous, out.Path(introFile)}
	}
	return out.Clear(append(paths, attempt.Files...)...)
}
