package lxd

import (
	"path/filepath"
	"slices"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// SharesKey implements [join.KeySharer].
func (Target) SharesKey() {}

// folderOf is where a join with these settings would write, or nil if it could not.
func (t Target) folderOf(spec config.Join) *folder {
	if spec.Target != kind {
		spec.Options = nil
	}
	s, err := t.open(join.Job{Spec: spec})
	if err != nil {
		return nil
	}
	f, err := s.folder("")
	if err != nil {
		return nil
	}
	return f
}

// OwnFiles implements [join.Locator].
func (t Target) OwnFiles(spec config.Join) []string {
	f := t.folderOf(spec)
	if f == nil {
		return nil
	}
	return []string{f.path(lxcconfig.KeyFile), f.path(lxcconfig.CertFile), f.path(f.serverCertFile()), f.path(lxcconfig.ConfigFile)}
}

// Orphans implements [join.Locator]. Only a key pair shows who made it, and the remotes hold no secret.
func (t Target) Orphans(joins config.Config) (orphans []join.Orphan, _ error) {
	var dirs []string
	for _, spec := range append(config.Config{{Name: config.DefaultJoin}}, joins...) {
		if f := t.folderOf(spec); f != nil {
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
		cert, err := lxdapi.ParseCertificate(pair.Cert)
		// A certificate alone is what an unfinished reset leaves.
		alone := err == nil && t.FS.Missing(f.path(lxcconfig.KeyFile))
		if pair.homemade() || alone && slices.Contains(cert.Subject.Organization, "tokenjoin") {
			proof := disk.File{Path: f.path(lxcconfig.CertFile), Data: []byte(pair.Cert), Mode: 0o644}
			orphans = append(orphans, join.Orphan{Files: []string{f.path(lxcconfig.KeyFile)}, Proof: proof})
		}
	}
	return orphans, nil
}
