package nomad

import (
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
)

// Orphans implements [target.Target]. A client's identity goes with the files, as in [credential.Remove].
func (t Target) Orphans(joins config.Config) (orphans []target.Orphan, _ error) {
	for _, marked := range credfolder.Marked(t.FS, joins, agentDir) {
		found, ok := marked.Agent(joins)
		if !ok && marked.Dir == agentDir {
			orphans = append(orphans, marked.Orphan())
		}
		if found.Client == nil {
			continue
		}
		l := link{fs: t.FS, job: target.Job{Settings: found.Spec}, member: new(membership)}
		l.options.DataDir = found.DataDir
		out, err := l.folder()
		if err != nil {
			return orphans, err
		}
		orphans = append(orphans, marked.Orphan(out.state(nil)...))
	}
	return orphans, nil
}
