package lxd

import (
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// Remove implements [target.Credential]. The folder is the user's too, so only what this join put there goes.
func (c *credential) Remove(inUse func(path string) bool) (changed []string, _ error) {
	out, err := c.folder(c.member.Dir)
	if err != nil {
		return nil, err
	}
	sharers := c.neighbours(out)
	sameRemote := func(p peer) bool { return p.Grant.Details["remote"] == out.remote }
	if !inUse(out.path(out.serverCertFile())) && !slices.ContainsFunc(sharers, sameRemote) {
		if changed, err = c.removeRemote(out); err != nil {
			return changed, err
		}
	}
	if inUse(out.path(lxcconfig.KeyFile)) || !c.member.homemade() {
		return changed, nil
	}
	removed, err := c.removePair(out)
	return append(changed, removed...), err
}

// neighbours lists the other joins that use this credential's pair in a folder.
func (c *credential) neighbours(out *folder) []peer {
	return slices.DeleteFunc(c.sharers(out, c.member.keyPair), func(p peer) bool {
		return p.Grant == nil || p.dir() != out.dir
	})
}

func (c *credential) removeRemote(out *folder) (changed []string, _ error) {
	if stored, err := out.serverFingerprint(); err != nil || stored != c.member.Fingerprint {
		return nil, err
	}
	// With no token, whatever the config did not say about the server came from the user's own files.
	ours := c.Entry.Token != ""
	var err error
	if ours || len(c.Settings.Addresses) > 0 {
		changed, err = c.dropRemote(out)
	}
	if err != nil || !ours && c.options.Fingerprint == "" {
		return changed, err
	}
	removed, err := c.FS.RemoveAll(out.path(out.serverCertFile()))
	return append(changed, removed...), err
}

// dropRemote takes the remote out of config.yml, and removes a file that held nothing else.
func (c *credential) dropRemote(out *folder) ([]string, error) {
	r, err := out.remotes()
	if err != nil || r.Address(out.remote) == "" {
		return nil, err
	}
	text, err := r.Without(out.remote)
	if err != nil {
		return nil, err
	}
	path := out.path(lxcconfig.ConfigFile)
	if text == "" {
		return c.FS.RemoveAll(path)
	}
	if _, err := c.FS.Write(disk.File{Path: path, Data: []byte(text), Mode: r.mode}); err != nil {
		return nil, err
	}
	return []string{path}, nil
}

// removePair keeps a pair that others use, unless the machine is to become an image.
func (c *credential) removePair(out *folder) ([]string, error) {
	if c.Ending != target.Reset {
		if others, err := out.otherRemotes(""); err != nil {
			return nil, err
		} else if len(others) > 0 || len(c.neighbours(out)) > 0 {
			c.Log.Info("keeping the key pair in " + out.dir + ", which other remotes use")
			return nil, nil
		}
	}
	there, err := out.keyPair()
	if err != nil {
		return nil, err
	}
	// A renewal that was cut short has left some or all of the pair before. A power cut can even keep the second of
	// its two renames, and lose the first.
	m := c.member
	halfRenewed := c.Entry.Todo.Install && m.Replaces != "" && there.Cert == m.Cert
	var paths []string
	if _, unmatched := there.parse(); there.Key == m.Key || halfRenewed || m.replaced(there) && unmatched == nil {
		paths = append(paths, out.path(lxcconfig.KeyFile))
	}
	if there.Cert == m.Cert || m.replaced(there) {
		paths = append(paths, out.path(lxcconfig.CertFile))
	}
	return c.FS.RemoveAll(paths...)
}
