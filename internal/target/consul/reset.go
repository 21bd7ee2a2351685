package consul

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/journal"
)

// Reset implements [join.Resetter]. The environment file goes last, as it is what marks the others as ours.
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
		paths = []string{out.persistedPath(), out.persistedPath() + previous, out.path(introFile)}
	}
	// An install that was cut short has written files that the journal does not list.
	if env, _ := s.FS.Read(out.path(envFile), config.MaxSize); strings.HasPrefix(string(env), out.mark()) {
		paths = append(paths, out.path(dropInFile), out.path(tokenFile), out.path(caFile), out.path(envFile))
	}
	return s.FS.RemoveAll(append(paths, attempt.Files...)...)
}
