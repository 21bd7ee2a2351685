package lxd

import (
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// Reset implements [join.Resetter]. The folder is the user's too, so only what this join put there goes.
func (s *session) Reset(attempt *journal.Attempt) ([]string, error) {
	m, out, err := s.installed(attempt.Answer)
	if err != nil {
		return nil, err
	}
	keepPair, keepAll, err := s.needed(m, out)
	if err != nil || keepAll {
		return nil, err
	}
	stored, err := out.serverFingerprint()
	if err != nil {
		return nil, err
	}
	there, err := out.keyPair()
	if err != nil {
		return nil, err
	}
	// With no token, whatever the config did not say about the server came from the user's own files.
	hadToken := attempt.Token != ""
	var changed, paths []string
	if stored == m.Fingerprint && (hadToken || len(s.Spec.Addresses) > 0) {
		if changed, err = out.dropRemote(); err != nil {
			return nil, err
		}
	}
	if stored == m.Fingerprint && (hadToken || s.options.Fingerprint != "") {
		paths = append(paths, out.path(out.serverCertFile()))
	}
	// A renewal that was cut short has left some or all of the pair before.
	ours := m.homemade() && !keepPair
	// A power cut can keep the second of its two renames, and lose the first.
	halfRenewed := attempt.Todo.Install && m.Replaces != "" && there.Cert == m.Cert
	if _, unmatched := there.parse(); ours && (there.Key == m.Key || halfRenewed || m.replaced(there) && unmatched == nil) {
		paths = append(paths, out.path(lxcconfig.KeyFile))
	}
	if ours && (there.Cert == m.Cert || m.replaced(there)) {
		paths = append(paths, out.path(lxcconfig.CertFile))
	}
	removed, err := s.FS.RemoveAll(paths...)
	return append(changed, removed...), err
}

// homemade reports whether tokenjoin made the pair, as opposed to finding it.
func (k keyPair) homemade() bool {
	pair, err := k.parse()
	return err == nil && slices.Contains(pair.Leaf.Subject.Organization, "tokenjoin")
}

// dropRemote takes the remote out of config.yml, and removes a file that held nothing else.
func (f *folder) dropRemote() ([]string, error) {
	r, err := f.remotes()
	if err != nil || r.Address(f.remote) == "" {
		return nil, err
	}
	text, err := r.Without(f.remote)
	if err != nil {
		return nil, err
	}
	path := f.path(lxcconfig.ConfigFile)
	if text == "" {
		return f.fs.RemoveAll(path)
	}
	if _, err := f.fs.Write(disk.File{Path: path, Data: []byte(text), Mode: r.mode}); err != nil {
		return nil, err
	}
	return []string{path}, nil
}
