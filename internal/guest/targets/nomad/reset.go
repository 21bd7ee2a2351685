package nomad

import (
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
)

// Reset implements [join.Resetter]. A client's identity is in the agent's own files, and a copy that kept them
// would be the same node.
func (s *session) Reset(attempt *journal.Attempt) ([]string, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	a, err := s.agent(m)
	if err != nil {
		return nil, err
	}
	var paths []string
	if m.Mode == modeClient {
		paths = append(paths, a.own(introFile))
		for _, name := range []string{stateFile, idFile, secretFile} {
			paths = append(paths, a.own(name), a.own(name+previous))
		}
	}
	a.Unused = map[string]bool{
		credfolder.DataFile: true, credfolder.CAFile: m.Bundle == "",
		credfolder.TokenFile: m.Mode == modeClient, credfolder.DropIn: m.Mode != modeClient,
	}
	return a.Clear(func(string) bool { return false }, append(paths, attempt.Files...)...)
}
