package lxd

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// folder is a client's configuration folder.
type folder struct {
	fs     *disk.FS
	dir    string
	owner  *disk.Owner
	remote string
	// named is the remote's name by the settings. found is set when it has just been found under another.
	named string
	found bool
}

// folder finds the output folder. usual is where an earlier run put it, which outlasts a change of $HOME.
func (j *job) folder(usual string) (*folder, error) {
	f := &folder{fs: j.FS, dir: cmp.Or(j.Settings.Out, usual), remote: j.options.Remote}
	if f.remote == "" {
		f.remote = j.Settings.Name
		if f.remote == config.DefaultJoin {
			f.remote = "host"
		} else if isBuiltIn(f.remote) {
			f.remote += "-host"
		}
	}
	f.named = f.remote
	var account machine.Account
	var err error
	if j.Settings.Owner != "" {
		if account, err = machine.LookupAccount(j.Settings.Owner); err != nil {
			return nil, err
		}
		f.owner = &account.Owner
	}
	if f.dir == "" {
		f.dir, err = lxcconfig.Dir(j.Getenv, account.Home, f.owner != nil && f.owner.UID != os.Geteuid())
	}
	return f, err
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) serverCertFile() string { return filepath.Join("servercerts", f.remote+".crt") }

func (f *folder) read(name string) (string, error) {
	data, err := f.fs.ReadIfPresent(f.path(name), config.MaxSize)
	return string(data), err
}

// keyPair returns what the folder holds of a pair, which may be all, half or none.
func (f *folder) keyPair() (pair keyPair, err error) {
	if pair.Cert, err = f.read(lxcconfig.CertFile); err == nil {
		pair.Key, err = f.read(lxcconfig.KeyFile)
	}
	return pair, err
}

// serverCert returns the certificate that is stored for the remote, and its fingerprint, or "" if there is none.
func (f *folder) serverCert() (text, fingerprint string, err error) {
	if text, err = f.read(f.serverCertFile()); err != nil {
		return "", "", err
	}
	cert, err := lxdapi.ParseCertificate(paste.Text([]byte(text)))
	if err != nil {
		return "", "", nil //nolint:nilerr // lxc could not use it either, so it is ours to replace.
	}
	return text, pinned.Fingerprint(cert), nil
}

// files returns the folder's content for a membership. config.yml comes last, as it is what makes lxc use the rest.
func (f *folder) files(m *membership, r remote) ([]disk.File, error) {
	remotes, err := f.remotes()
	if err != nil {
		return nil, err
	}
	settings, err := remotes.With(f.remote, r.address, r.project, m.Incus)
	if err != nil {
		return nil, err
	}
	file := func(name, data string, mode uint32) disk.File {
		return disk.File{Path: f.path(name), Data: []byte(data), Mode: mode, Owner: f.owner, DirMode: 0o750}
	}
	return []disk.File{
		file(lxcconfig.KeyFile, m.Key, 0o600),
		file(lxcconfig.CertFile, m.Cert, 0o644),
		file(f.serverCertFile(), r.cert, 0o644),
		file(lxcconfig.ConfigFile, settings, remotes.mode),
	}, nil
}

// remotes is the folder's config.yml, and the mode that it keeps when it is written.
type remotes struct {
	*lxcconfig.Remotes
	mode uint32
	// unended is set if its last line has no end.
	unended bool
}

func (f *folder) remotes() (*remotes, error) {
	text, err := f.read(lxcconfig.ConfigFile)
	if err != nil {
		return nil, err
	}
	r := &remotes{mode: 0o644, unended: !strings.HasSuffix(text, "\n")}
	if info, err := f.fs.Stat(f.path(lxcconfig.ConfigFile)); err == nil {
		r.mode = info.Mode & 0o777
	}
	r.Remotes, err = lxcconfig.Parse(f.path(lxcconfig.ConfigFile), text)
	return r, err
}
