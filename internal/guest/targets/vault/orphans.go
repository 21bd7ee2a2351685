package vault

import (
	"cmp"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/join"
)

// OwnFiles implements [join.Locator].
func (Target) OwnFiles(spec config.Join) []string {
	return credfolder.Paths(cmp.Or(spec.Out, credfolder.Default(spec.Name)))
}

// Orphans implements [join.Locator].
func (t Target) Orphans(joins config.Config) (orphans []join.Orphan, _ error) {
	for _, folder := range credfolder.Marked(t.FS, joins) {
		if _, isAgent := folder.Agent(joins); !isAgent {
			orphans = append(orphans, folder.Orphan())
		}
	}
	return orphans, nil
}
