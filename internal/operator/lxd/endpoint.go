package lxd

import (
	"cmp"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
)

// Endpoint is how an operator finds LXD or Incus.
type Endpoint struct {
	// Socket is the local server's. Without it, the usual places are searched.
	Socket string
	// ConfigDir holds lxc's remotes and keys.
	ConfigDir string
}

// FromEnv finds the socket and the folder as lxc and incus do.
func FromEnv(getenv func(string) string) Endpoint {
	e := Endpoint{
		Socket: cmp.Or(getenv("LXD_SOCKET"), SocketIn(getenv("LXD_DIR")),
			getenv("INCUS_SOCKET"), SocketIn(getenv("INCUS_DIR"))),
		ConfigDir: cmp.Or(getenv("LXD_CONF"), getenv("INCUS_CONF")),
	}
	if e.ConfigDir == "" {
		e.ConfigDir, _ = lxcconfig.Dir(getenv, "", false) // a user with no home folder has no remotes
	}
	return e
}

// SocketIn returns the socket in a server's folder, or "" for no folder.
func SocketIn(dir string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, "unix.socket")
}
