package lxd

import (
	"path/filepath"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// folderOf is where a join with these settings would write, or nil if it could not.
func (t Target) folderOf(settings config.Join) *folder {
	if settings.Target != kind {
		settings.Options = nil
	}
	j, err := t.newJob(target.Job{Settings: settings})
	if err != nil {
		return nil
	}
	f, err := j.folder("")
	if err != nil {
		return nil
	}
	return f
}

// Orphans implements [target.Target]. Only a key pair shows who made it, and the remotes hold no secret.
func (t Target) Orphans(joins config.Config) (orphans []target.Orphan, _ error) {
	var dirs []string
	for _, settings := range append(config.Config{{Name: config.DefaultJoin}}, joins...) {
		if f := t.folderOf(settings); f != nil {
			dirs = append(dirs, f.dir)
		}
	}
	// The client may have been installed or swapped since the join.
	if home := t.Getenv("HOME"); filepath.IsAbs(home) {
		for _, dir := range []string{".config/lxc", ".config/incus", "snap/lxd/common/config"} {
			dirs = append(dirs, filepath.Join(home, dir))
		}
	}
	slices.Sort(dirs)
	for _, dir := range slices.Compact(dirs) {
		f := &folder{fs: t.FS, dir: dir}
		pair, _ := f.keyPair() // what cannot be read is not provably ours
		_, unmatched := pair.parse()
		// A certificate alone is what an unfinished reset leaves.
		if pair.looksGenerated() && (unmatched == nil || t.FS.Missing(f.path(lxcconfig.KeyFile))) {
			proof := disk.File{Path: f.path(lxcconfig.CertFile), Data: []byte(pair.Cert), Mode: 0o644}
			orphans = append(orphans, target.Orphan{Files: []string{f.path(lxcconfig.KeyFile)}, Proof: proof})
		}
	}
	return orphans, nil
}
