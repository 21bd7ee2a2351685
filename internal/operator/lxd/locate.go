package lxd

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// ErrNoServer means that neither a local socket nor a remote leads to a server.
var ErrNoServer = errors.New("found no LXD or Incus on this machine")

const localRemote = "local"

// stockClient is the settings of the operator's own lxc or incus. They are the operator's files, and may well be
// links, so they are read as lxc reads them and not as root must.
type stockClient struct {
	getenv func(string) string
	dir    string
	lxcconfig.File
}

func readStockClient(getenv func(string) string) (*stockClient, error) {
	c := &stockClient{getenv: getenv, dir: cmp.Or(getenv("LXD_CONF"), getenv("INCUS_CONF"))}
	if c.dir == "" {
		var err error
		if c.dir, err = lxcconfig.Dir(getenv, "", false); err != nil {
			return c, nil //nolint:nilerr // With no home folder there is still the socket.
		}
	}
	path := filepath.Join(c.dir, lxcconfig.ConfigFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil || yaml.Unmarshal([]byte(paste.Text(data)), &c.File) != nil {
		return nil, fault.New(fault.Local, "%s %w", path, lxcconfig.ErrClientConfig).Next("repair it, or set LXD_CONF to another folder")
	}
	return c, nil
}

// socket returns the path of the local server's socket, or "" if there is no sign of one.
func (c *stockClient) socket() string {
	for _, prefix := range []string{"LXD", "INCUS"} {
		if path := c.getenv(prefix + "_SOCKET"); path != "" {
			return path
		} else if dir := c.getenv(prefix + "_DIR"); dir != "" {
			return filepath.Join(dir, "unix.socket")
		}
	}
	for _, dir := range []string{"/var/snap/lxd/common/lxd", "/var/lib/lxd", "/run/incus", "/var/lib/incus"} {
		path := filepath.Join(dir, "unix.socket")
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
	}
	return ""
}

// open returns a client for a remote, and the path of its socket if it is local.
func (c *stockClient) open(network pinned.Network, name string) (client *pinned.Client, socket string, err error) {
	remote, known := c.Remotes[name]
	path, overSocket := strings.CutPrefix(remote.Addr, "unix:")
	switch {
	case name == localRemote || overSocket:
		socket = cmp.Or(strings.TrimPrefix(path, "//"), c.socket())
		if err := usable(socket); err != nil {
			return nil, "", err
		}
		client, _, err = hashi.Endpoint{URL: "unix://" + socket, DefaultPort: lxdapi.DefaultPort}.Open(network)
		return client, socket, err
	case !known || remote.Public:
		return nil, "", fault.New(fault.Usage, "%s has no remote %q that you are logged in to", filepath.Join(c.dir, lxcconfig.ConfigFile), name).
			Next("see `lxc remote list`, or add it with `lxc remote add`")
	case remote.AuthType != "" && remote.AuthType != "tls":
		return nil, "", fault.New(fault.Usage, "the remote %q logs in with %s, and tokenjoin can only use a certificate", name, remote.AuthType).
			Next("add the server as another remote with a trust token, or run this on the host")
	}
	client, err = c.overTLS(network, name, remote.Addr)
	return client, "", err
}

func usable(socket string) error {
	if socket == "" {
		return fault.New(fault.Usage, "%w", ErrNoServer).Next("run this on the host, set LXD_DIR, or name one of lxc's remotes with --remote")
	}
	switch err := unix.Access(socket, unix.W_OK); {
	case errors.Is(err, fs.ErrPermission):
		return fault.New(fault.Local, "you may not use the socket %s", socket).Next("run as root, or as a member of the group lxd (for Incus, incus-admin)")
	case err != nil:
		return fault.New(fault.Usage, "%w: %s: %w", ErrNoServer, socket, err).Next("start the server, or correct LXD_DIR")
	}
	return nil
}

func (c *stockClient) overTLS(network pinned.Network, name, url string) (*pinned.Client, error) {
	cert, key := filepath.Join(c.dir, lxcconfig.CertFile), filepath.Join(c.dir, lxcconfig.KeyFile)
	// Incus may keep a pair for one remote alone.
	if own := filepath.Join(c.dir, "clientcerts", name); exists(own + ".crt") {
		cert, key = own+".crt", own+".key"
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return nil, fault.New(fault.Local, "%s and %s %w", cert, key, lxcconfig.ErrKeyPair).Next("check that `lxc list %s:` works with no passphrase", name)
	}
	endpoint := hashi.Endpoint{Variable: "the address of the remote " + name, URL: url, DefaultPort: lxdapi.DefaultPort, ClientCert: cert, ClientKey: key}
	if ca := filepath.Join(c.dir, "client.ca"); exists(ca) {
		endpoint.CAFile = ca
	}
	client, _, err := endpoint.Open(network)
	stored := filepath.Join(c.dir, "servercerts", name+".crt")
	if err != nil || !exists(stored) {
		return client, err
	}
	text, _ := os.ReadFile(stored)
	server, err := lxdapi.ParseCertificate(paste.Text(text))
	if err != nil {
		return nil, fault.New(fault.Local, "%s is not a readable certificate", stored).Next("add the remote again")
	}
	trust := pinned.Trust{
		Verify:      pinned.Leaf(pinned.Fingerprint(server)),
		Certificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}
	proven := network.Client(client.Address, trust)
	proven.MaxReply = client.MaxReply
	return proven, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
