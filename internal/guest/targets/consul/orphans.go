package consul

import (
	"cmp"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// OwnFiles implements [join.Locator].
func (Target) OwnFiles(spec config.Join) []string {
	return credfolder.Paths(cmp.Or(spec.Out, defaultDir))
}

// Orphans implements [join.Locator]. The agent's identity goes with the files, as in [session.Reset].
func (t Target) Orphans(joins config.Config) (orphans []join.Orphan, _ error) {
	for _, marked := range credfolder.Marked(t.FS, joins, defaultDir) {
		agent, ok := marked.Agent(joins)
		if !ok && marked.Dir == defaultDir {
			orphans = append(orphans, marked.Orphan())
		}
		if !ok || agent.Client != nil {
			continue
		}
		s := &session{Target: t, Job: join.Job{Spec: agent.Spec}}
		s.options.DataDir = agent.DataDir
		out, err := s.folder(&membership{})
		if err != nil {
			return orphans, err
		}
		paths := []string{filepath.Join(out.dataDir, "node-id"), filepath.Join(out.dataDir, "serf", "local.keyring")}
		if agent.AutoConfig != nil {
			paths = append(paths, out.persistedPath(), out.persistedPath()+previous, out.Path(introFile))
		}
		orphans = append(orphans, marked.Orphan(paths...))
	}
	return orphans, nil
}
