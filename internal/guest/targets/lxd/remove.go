package lxd

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// Remove implements [target.Credential]. The folder is the user's too, so only what this join put there goes.
func (c *credential) Remove(inUse func(path string) bool) (changed []string, _ error) {
	out, err := c.place()
	if err != nil {
		return nil, err
	}
	copied := c.isCopy(out)
	sameRemote := func(p peer) bool { return p.Grant.Details["remote"] == out.remote }
	if !inUse(out.path(out.serverCertFile())) && !slices.ContainsFunc(c.neighbours(out, c.member.keyPair), sameRemote) {
		// With no token, whatever the config did not say about the server came from the user's own files.
		changed, err = c.removeRemote(out, c.Entry.Token != "" || copied)
	}
	var paths []string
	if err == nil && (c.member.Generated || copied) && !inUse(out.path(lxcconfig.KeyFile)) {
		paths, err = c.pairFiles(out)
	}
	if err != nil {
		return changed, err
	}
	former, unread := c.formerPairFiles(inUse)
	removed, err := c.FS.RemoveAll(append(paths, former...)...)
	return append(changed, removed...), cmp.Or(err, unread)
}

// isCopy reports whether a move has copied the user's pair to a folder, while the original is still where it was found.
func (c *credential) isCopy(out *folder) bool {
	found := &folder{fs: c.FS, dir: c.member.FoundIn}
	const key = lxcconfig.KeyFile
	if c.member.Generated || c.FS.Identify(found.path(key)) == c.FS.Identify(out.path(key)) {
		return false
	}
	original, err := found.keyPair()
	return err == nil && original == c.member.keyPair
}

// neighbours lists the other joins that use a pair in a folder.
func (c *credential) neighbours(out *folder, pair keyPair) []peer {
	return slices.DeleteFunc(c.sharers(out, pair), func(p peer) bool { return p.Grant == nil || p.dir() != out.dir })
}

func (c *credential) removeRemote(out *folder, ours bool) (changed []string, _ error) {
	there, err := out.installed()
	m := c.member
	if next := c.successor(); next != nil && next.sameServer(m) && next.served(there.fingerprint) {
		m = next
	}
	if err != nil || !m.leadsHere(there.address, there.fingerprint) {
		return nil, err
	}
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
	wasDefault := r.Default == out.remote
	text, err := r.Without(out.remote)
	if err == nil && wasDefault {
		text, err = c.passOnDefault(out, text)
	}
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

// passOnDefault makes this join's renamed remote the default of a config.yml that has just lost its own.
func (c *credential) passOnDefault(out *folder, text string) (string, error) {
	m := c.current()
	if m == nil || c.Current.Grant.Details["out"] != out.dir {
		return text, nil
	}
	r, err := lxcconfig.Parse(out.path(lxcconfig.ConfigFile), text)
	if err != nil {
		return "", err
	}
	return r.With(c.Current.Grant.Details["remote"], m.Addresses[0], c.Current.Grant.Details["project"], m.Incus)
}

// needed reports whether a pair must stay in a folder for other remotes. None does in a machine that is to be an image.
func (c *credential) needed(out *folder, pair keyPair) (bool, error) {
	if c.Ending == target.Reset {
		return false, nil
	}
	others, err := out.otherRemotes(nil)
	needed := len(others) > 0 || len(c.neighbours(out, pair)) > 0
	if needed {
		c.Log.Info("keeping the key pair in " + out.dir + ", which other remotes use")
	}
	return needed, err
}

// formerPairFiles lists the pairs that stayed in folders which the join has moved out of, and are needed no more.
func (c *credential) formerPairFiles(inUse func(path string) bool) (paths []string, _ error) {
	for _, dir := range slices.Sorted(maps.Keys(c.member.Former)) {
		out := &folder{fs: c.FS, dir: dir}
		there, err := out.keyPair()
		if err != nil {
			return paths, err
		} else if there.fingerprint() != c.member.Former[dir] || inUse(out.path(lxcconfig.KeyFile)) {
			continue
		}
		if needed, err := c.needed(out, there); err != nil {
			return paths, err
		} else if !needed {
			paths = append(paths, out.path(lxcconfig.KeyFile), out.path(lxcconfig.CertFile))
		}
	}
	return paths, nil
}

// pairFiles lists the files of this credential's pair that are to go.
func (c *credential) pairFiles(out *folder) (paths []string, _ error) {
	if needed, err := c.needed(out, c.member.keyPair); err != nil || needed {
		return nil, err
	}
	there, err := out.keyPair()
	if err != nil {
		return nil, err
	}
	// A renewal that was cut short has left some or all of the pair before. A power cut can even keep the second of
	// its two renames, and lose the first.
	m := c.member
	halfRenewed := c.Entry.Todo.Install && m.Replaces != "" && there.Cert == m.Cert
	if _, unmatched := there.parse(); there.Key == m.Key || halfRenewed || m.replaced(there) && unmatched == nil {
		paths = append(paths, out.path(lxcconfig.KeyFile))
	}
	if there.Cert == m.Cert || m.replaced(there) {
		paths = append(paths, out.path(lxcconfig.CertFile))
	}
	return paths, nil
}
