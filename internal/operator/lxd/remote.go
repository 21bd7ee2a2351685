package lxd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"
	"golang.org/x/sys/unix"
	"gopkg.in/yaml.v3"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNoServer = errors.New("found no LXD or Incus on this machine")
	ErrNoRemote = errors.New("has no remote")
)

const localRemote = "local"

// clientConfig is the settings of the operator's own lxc or incus. They are the operator's files, and may well be
// links, so they are read as lxc reads them and not as root must.
type clientConfig struct {
	Endpoint
	lxcconfig.File
}

func readClientConfig(e Endpoint) (*clientConfig, error) {
	c := &clientConfig{Endpoint: e}
	if c.ConfigDir == "" {
		return c, nil // with no home folder there is still the socket
	}
	path := c.path(lxcconfig.ConfigFile)
	text, err := readText(path)
	if !errors.Is(err, fs.ErrNotExist) && (err != nil || yaml.Unmarshal(text, &c.File) != nil) {
		return nil, fault.New(fault.Local, "%s %w", path, lxcconfig.ErrClientConfig).
			Next("repair it, or set %s to another folder", setting.LXDConf)
	}
	return c, nil
}

func (c *clientConfig) path(name string) string { return filepath.Join(c.ConfigDir, name) }

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return []byte(paste.Text(data)), err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// socket returns the path of the local server's socket, or "" if there is no sign of one.
func (c *clientConfig) socket() string {
	if c.Socket != "" {
		return c.Socket
	}
	for _, dir := range []string{"/var/snap/lxd/common/lxd", "/var/lib/lxd", "/run/incus", "/var/lib/incus"} {
		if path := SocketIn(dir); exists(path) {
			return path
		}
	}
	return ""
}

// open sets up the connection to a remote.
func (o *Operator) open(c *clientConfig, network pinned.Network, name string) error {
	remote, known := c.Remotes[name]
	if path, overSocket := strings.CutPrefix(remote.Addr, "unix:"); name == localRemote || overSocket {
		return o.openSocket(cmp.Or(strings.TrimPrefix(path, "//"), c.socket()))
	} else if !known || remote.Public {
		return fault.New(fault.Usage, "%s %w %q that you are logged in to",
			c.path(lxcconfig.ConfigFile), ErrNoRemote, name).
			Next("see `lxc remote list`, or add it with `lxc remote add`")
	}
	address, err := pinned.Address(remote.Addr, lxdapi.DefaultPort)
	if err != nil {
		return fault.New(fault.Usage, "the address of the remote %s %w", name, err).Next("set it to https://HOST:PORT")
	}
	trust, err := c.serverTrust(name)
	if err != nil {
		return err
	}
	switch remote.AuthType {
	case api.AuthenticationMethodOIDC:
		o.conn = network.Client(address, trust)
		o.login, err = newOIDCLogin(o, network, c.path("oidctokens/"+name+".json"), name, remote.Protocol == "incus")
		return err
	case "", api.AuthenticationMethodTLS:
		pair, err := c.keyPair(name)
		if err == nil {
			o.self = pinned.Fingerprint(pair.Leaf)
		}
		trust.Certificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		o.conn = network.Client(address, trust)
		return err
	}
	return fault.New(fault.Usage, "the remote %q logs in with %s, and tokenjoin can only use a certificate or OIDC",
		name, remote.AuthType).Next("add the server as another remote with a trust token, or run this on the host")
}

func (o *Operator) openSocket(socket string) error {
	switch err := unix.Access(socket, unix.W_OK); {
	case socket == "":
		return fault.New(fault.Usage, "%w", ErrNoServer).
			Next("run this on the host, set %s, or name one of lxc's remotes with %s", setting.LXDDir, setting.Remote)
	case errors.Is(err, fs.ErrPermission):
		return fault.New(fault.Local, "you may not use the socket %s", socket).
			Next("run as root, or as a member of the group lxd (for Incus, incus-admin)")
	case err != nil:
		return fault.New(fault.Usage, "%w: %s: %w", ErrNoServer, socket, err).
			Next("start the server, or correct %s", setting.LXDDir)
	}
	network := pinned.Network{Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	o.socket, o.conn = socket, network.Client("http://localhost:"+lxdapi.DefaultPort, pinned.Trust{Plain: true})
	return nil
}

// serverTrust pins the certificate that lxc has stored for a remote. Without one, the server must have a certificate
// from the folder's client.ca, or else from a public CA.
func (c *clientConfig) serverTrust(name string) (pinned.Trust, error) {
	stored := c.path("servercerts/" + name + ".crt")
	for _, path := range []string{stored, c.path("client.ca")} {
		text, err := readText(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		certs, err := pinned.Certificates(string(text))
		if err != nil {
			return pinned.Trust{}, fault.New(fault.Local, "%s is not a readable certificate", path).
				Next("add the remote again")
		} else if path == stored {
			return pinned.Trust{Verify: pinned.Leaf(pinned.Fingerprint(certs[0]))}, nil
		}
		return pinned.Authority(pinned.Pins(certs), "", time.Now()), nil
	}
	return pinned.Authority(nil, "", time.Now()), nil
}
