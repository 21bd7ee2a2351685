package nomad

import (
	"cmp"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// OwnFiles implements [join.Locator]. Only the token tells whether they go to the agent's folder instead.
func (Target) OwnFiles(spec config.Join) []string {
	return credfolder.Paths(cmp.Or(spec.Out, credfolder.Default(spec.Name)))
}

// Orphans implements [join.Locator]. A client's identity goes with the files, as in [session.Reset].
func (t Target) Orphans(joins config.Config) (orphans []join.Orphan, _ error) {
	for _, marked := range credfolder.Marked(t.FS, joins, agentDir) {
		found, ok := marked.Agent(joins)
		if !ok && marked.Dir == agentDir {
			orphans = append(orphans, marked.Orphan())
		}
		if found.Client == nil {
			continue
		}
		s := &session{Target: t, Job: join.Job{Spec: found.Spec}}
		s.options.DataDir = found.DataDir
		a, err := s.agent(&membership{Mode: modeClient})
		if err != nil {
			return orphans, err
		}
		paths := []string{a.own(introFile)}
		for _, name := range []string{stateFile, idFile, secretFile} {
			paths = append(paths, a.own(name), a.own(name+previous))
		}
		orphans = append(orphans, marked.Orphan(paths...))
	}
	return orphans, nil
}
