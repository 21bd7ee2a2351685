package hashi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// operatorReply is generous, since an operator lists a whole fleet at once.
const operatorReply = 256 << 20

// Endpoint is how an operator reaches a server, in the terms of that server's own CLI.
type Endpoint struct {
	// Variable is the one that URL came from, for messages.
	Variable string
	// URL is https://, unix://, or for loopback http://.
	URL, DefaultPort      string
	CAFile, CAPath        string
	ClientCert, ClientKey string
	ServerName            string
}

// NewEndpoint adds the TLS variables, which every CLI names alike after its prefix, to the URL from variable.
func NewEndpoint(getenv func(string) string, prefix, variable, url string) Endpoint {
	return Endpoint{
		Variable: variable, URL: url, DefaultPort: "443",
		CAFile: getenv(prefix + "_CACERT"), CAPath: getenv(prefix + "_CAPATH"), ServerName: getenv(prefix + "_TLS_SERVER_NAME"),
		ClientCert: getenv(prefix + "_CLIENT_CERT"), ClientKey: getenv(prefix + "_CLIENT_KEY"),
	}
}

// Open returns a client, and the CAs that it trusts. Those are none if it uses the system's roots.
func (e Endpoint) Open(network pinned.Network) (*pinned.Client, []*x509.Certificate, error) {
	cas, err := e.authorities()
	if err != nil {
		return nil, nil, err
	}
	trust := pinned.Authority(pinned.Pins(cas), "", time.Now())
	trust.Plain = true
	if e.ServerName != "" {
		trust.Names = []string{e.ServerName}
	}
	if e.ClientCert != "" {
		pair, err := tls.LoadX509KeyPair(e.ClientCert, e.ClientKey)
		if err != nil {
			return nil, nil, fault.New(fault.Usage, "cannot load the client certificate: %w", err).Next("check the variables that name it and its key")
		}
		trust.Certificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	url := e.URL
	if socket, ok := strings.CutPrefix(url, "unix://"); ok {
		url, network.Dial = "http://localhost", func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	address, err := pinned.Address(url, e.DefaultPort)
	if err != nil {
		return nil, nil, fault.New(fault.Usage, "%s %w", e.Variable, err).Next("set it to https://HOST:PORT")
	}
	client := network.Client(address, trust)
	client.MaxReply = operatorReply
	return client, cas, nil
}

func (e Endpoint) authorities() ([]*x509.Certificate, error) {
	switch {
	case e.CAFile != "":
		return ReadAuthorities(e.CAFile)
	case e.CAPath == "":
		return nil, nil
	}
	entries, err := os.ReadDir(e.CAPath)
	var all []*x509.Certificate
	for _, entry := range entries {
		cas, _ := ReadAuthorities(filepath.Join(e.CAPath, entry.Name())) // such a folder holds other things too
		all = append(all, cas...)
	}
	if len(all) == 0 {
		return nil, fault.New(fault.Usage, "%s %w", e.CAPath, errors.Join(pinned.ErrNoCertificate, err)).Next("name the folder of the server's CA")
	}
	return all, nil
}

// ReadAuthorities reads a PEM bundle that an operator has named.
func ReadAuthorities(path string) ([]*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.New(fault.Usage, "cannot read the CA: %w", err).Next("check the path")
	}
	cas, err := pinned.Certificates(paste.Text(data))
	if err != nil {
		return nil, fault.New(fault.Usage, "%s %w", path, err).Next("name the certificate of the server's CA")
	}
	return cas, nil
}
