package lxd

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

const (
	certFile   = "client.crt"
	keyFile    = "client.key"
	configFile = "config.yml"
)

// folder is a client's configuration folder.
type folder struct {
	fs     *disk.FS
	dir    string
	owner  *disk.Owner
	remote string
}

// folder finds the output folder. usual is where an earlier run put it, which outlasts a change of $HOME.
func (s *session) folder(usual string) (*folder, error) {
	f := &folder{fs: s.FS, dir: cmp.Or(s.Spec.Out, usual), remote: s.options.Remote}
	if f.remote == "" {
		f.remote = s.Spec.Name
		if f.remote == config.DefaultJoin {
			f.remote = "host"
		} else if isBuiltIn(f.remote) {
			f.remote += "-host"
		}
	}
	var account machine.Account
	var err error
	if s.Spec.Owner != "" {
		if account, err = machine.LookupAccount(s.Spec.Owner); err != nil {
			return nil, err
		}
		f.owner = &account.Owner
	}
	if f.dir == "" {
		f.dir, err = s.clientDir(account.Home, f.owner != nil && f.owner.UID != os.Geteuid())
	}
	return f, err
}

// clientDir is where this machine's lxc looks. Our environment says nothing of another user's.
func (t Target) clientDir(home string, otherUser bool) (string, error) {
	getenv := t.Getenv
	if otherUser {
		getenv = func(string) string { return "" }
	} else if home = cmp.Or(getenv("HOME"), home); home == "" {
		self, _ := machine.LookupAccount(strconv.Itoa(os.Geteuid()))
		home = self.Home
	}
	lxc, incus := t.program("lxc"), t.program("incus")
	variable, dir := "LXD_CONF", ".config/lxc"
	switch {
	case lxc == "" && incus != "":
		variable, dir = "INCUS_CONF", ".config/incus"
	case isSnap(lxc):
		dir = "snap/lxd/common/config"
	}
	if set := getenv(variable); set != "" {
		return filepath.Abs(set)
	}
	if !filepath.IsAbs(home) {
		return "", fault.New(fault.Usage, "the owner has no home folder to put lxc's settings in").Next("set `out` or pass --out")
	}
	return filepath.Join(home, dir), nil
}

// program finds a command as a login shell would. A service's PATH lacks the snaps.
func (t Target) program(name string) string {
	for _, dir := range append(filepath.SplitList(t.Getenv("PATH")), "/snap/bin", "/var/lib/snapd/snap/bin") {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil && filepath.IsAbs(dir) {
			return path
		}
	}
	return ""
}

// isSnap also knows Ubuntu's /usr/sbin/lxc, a script that installs the snap on first use and then runs it.
func isSnap(program string) bool {
	if strings.Contains(program, "/snap/bin/") {
		return true
	}
	path, err := filepath.EvalSymlinks(program)
	if err != nil || filepath.Base(path) == "snap" {
		return err == nil
	}
	if info, err := os.Stat(path); err != nil || info.Size() > 16<<10 {
		return false
	}
	script, _ := os.ReadFile(path) //nolint:gosec // Only searched, never shown.
	return strings.Contains(string(script), "/snap/bin/")
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) serverCertFile() string { return filepath.Join("servercerts", f.remote+".crt") }

func (f *folder) read(name string) (string, error) {
	data, err := f.fs.ReadIfPresent(f.path(name), config.MaxSize)
	return string(data), err
}

// keyPair returns what the folder holds of a pair, which may be all, half or none.
func (f *folder) keyPair() (pair keyPair, err error) {
	if pair.Cert, err = f.read(certFile); err == nil {
		pair.Key, err = f.read(keyFile)
	}
	return pair, err
}

// serverFingerprint is that of the certificate stored for the remote, or "" if there is none.
func (f *folder) serverFingerprint() (string, error) {
	text, err := f.read(f.serverCertFile())
	if err != nil {
		return "", err
	}
	cert, err := parseCertificate(paste.Text([]byte(text)))
	if err != nil {
		return "", nil //nolint:nilerr // lxc could not use it either, so it is ours to replace.
	}
	return pinned.Fingerprint(cert), nil
}

// files returns the folder's content for a membership. config.yml comes last, as it is what makes lxc use the rest.
func (f *folder) files(m *membership, project string) ([]disk.File, error) {
	remotes, err := f.remotes()
	if err != nil {
		return nil, err
	}
	settings, err := remotes.with(f.remote, m.Addresses[0], project, m.Incus)
	if err != nil {
		return nil, err
	}
	file := func(name, data string, mode uint32) disk.File {
		return disk.File{Path: f.path(name), Data: []byte(data), Mode: mode, Owner: f.owner, DirMode: 0o750}
	}
	return []disk.File{
		file(keyFile, m.Key, 0o600),
		file(certFile, m.Cert, 0o644),
		file(f.serverCertFile(), m.ServerCert, 0o644),
		file(configFile, settings, remotes.mode),
	}, nil
}
