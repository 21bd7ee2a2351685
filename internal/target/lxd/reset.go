package lxd

import (
	"errors"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/journal"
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
		paths = append(paths, out.path(keyFile))
	}
	if ours && (there.Cert == m.Cert || m.replaced(there)) {
		paths = append(paths, out.path(certFile))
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
	if err != nil || r.address(f.remote) == "" {
		return nil, err
	}
	text, err := r.without(f.remote)
	if err != nil {
		return nil, err
	}
	path := f.path(configFile)
	if text == "" {
		return f.fs.RemoveAll(path)
	}
	if _, err := f.fs.Write(disk.File{Path: path, Data: []byte(text), Mode: r.mode}); err != nil {
		return nil, err
	}
	return []string{path}, nil
}

// without returns the file's text less one remote.
func (r *remotes) without(name string) (string, error) {
	root := r.doc.Content[0]
	if err := expand(root); err != nil {
		return "", err
	}
	comments := []string{r.doc.HeadComment}
	list := child(root, "remotes")
	if drop(list, name); len(list.Content) == 0 {
		comments = append(comments, drop(root, "remotes"))
	}
	if r.fields.Default == name {
		comments = append(comments, drop(root, "default-remote"))
	}
	r.doc.HeadComment = strings.TrimSpace(strings.Join(comments, "\n"))
	if len(root.Content) == 0 {
		return strings.TrimLeft(strings.TrimSpace(r.doc.HeadComment+"\n"+r.doc.FootComment)+"\n", "\n"), nil
	}
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(r.doc), encoder.Close())
	return out.String(), err
}

// drop removes a key from a mapping, and returns the comment that stood above it.
func drop(n *yaml.Node, key string) (comment string) {
	for i := 0; i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			comment = n.Content[i].HeadComment
			n.Content = slices.Delete(n.Content, i, i+2)
			break
		}
	}
	return comment
}
