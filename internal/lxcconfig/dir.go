// Package lxcconfig finds the config folder of lxc or incus, and reads and edits the remotes in it.
package lxcconfig

import (
	"cmp"
	"errors"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// The files of a config folder.
const (
	CertFile   = "client.crt"
	KeyFile    = "client.key"
	ConfigFile = "config.yml"
)

// ErrKeyPair means that the folder's certificate and key cannot be used together.
var ErrKeyPair = errors.New("are not a usable key pair")

// Dir is where this machine's lxc looks. Our environment says nothing of another user's.
func Dir(getenv func(string) string, home string, otherUser bool) (string, error) {
	lxc, incus := program(getenv, "lxc"), program(getenv, "incus")
	if otherUser {
		getenv = func(string) string { return "" }
	} else if home = cmp.Or(getenv("HOME"), home); home == "" {
		if self, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
			home = self.HomeDir
		}
	}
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
		return "", fault.New(fault.Usage, "the owner has no home folder to put lxc's settings in").
			Next("set `out` or pass --out")
	}
	return filepath.Join(home, dir), nil
}

// program finds a command as a login shell would. A service's PATH lacks the snaps.
func program(getenv func(string) string, name string) string {
	for _, dir := range append(filepath.SplitList(getenv("PATH")), "/snap/bin", "/var/lib/snapd/snap/bin") {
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
