package consul

import (
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
)

// Reset implements [join.Resetter]. The agent keeps its own copy of the gossip key, and machines that shared
// its id would keep each other out of the catalog.
func (s *session) Reset(attempt *journal.Attempt) ([]string, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	out, err := s.folder(m)
	if err != nil {
		return nil, err
	}
	paths := []string{filepath.Join(out.dataDir, "node-id"), filepath.Join(out.dataDir, "serf", "local.keyring")}
	if m.Mode == modeAutoConfig {
		paths = append(paths, out.persistedPath(), out.persistedPath()+previous, out.Path(introFile))
	}
	out.Unused = map[string]bool{
		credfolder.DataFile: true, credfolder.CAFile: m.CA == "", credfolder.TokenFile: m.Mode == modeAutoConfig,
	}
	return out.Clear(func(string) bool { return false }, append(paths, attempt.Files...)...)
}
