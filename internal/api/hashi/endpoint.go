package hashi

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// ErrTenancy is for a namespace or a partition of Consul Enterprise.
var ErrTenancy = errors.New("and tokenjoin works only in Consul's default namespace and partition")

// operatorReply is generous, since an operator lists a whole fleet at once.
const operatorReply = 256 << 20

// Endpoint is how an operator reaches a server, in the terms of that server's own CLI. What is left empty has that
// CLI's default.
type Endpoint struct {
	// URL is https://, unix://, or for loopback http://. Consul takes a bare HOST:PORT as http://.
	URL string
	// ForceTLS makes Consul's URL https://, whatever it says.
	ForceTLS bool
	// Realm is Vault's namespace or Nomad's region.
	Realm string
	// Unsupported is a variable that is set, and would send the requests where tokenjoin cannot follow.
	Unsupported setting.Name

	// The token is the first that is not blank of TokenFile's content, Token, and SavedTokenFile's content. Only
	// the last file may be missing.
	TokenFile      string
	Token          secret.Value
	SavedTokenFile string
	// BasicAuth is USER:PASSWORD, for a proxy in front of Consul.
	BasicAuth secret.Value

	// The CAs come from the first of these that is not blank, or else from the system.
	CAPEM, CAFile, CAPath string
	ClientCert, ClientKey string
	ServerName            string
}

// Variable is the name of one of the environment variables that the three CLIs name alike, such as CACERT.
func (s *Server) Variable(suffix string) setting.Name {
	return setting.Name(strings.ToUpper(s.Kind) + "_" + suffix)
}

// FromEnv reads the variables that the server's own CLI reads. It opens no file.
func (s *Server) FromEnv(getenv func(string) string) Endpoint {
	if s == Vault {
		getenv = withOpenBao(getenv)
	}
	get := func(suffix string) string { return getenv(string(s.Variable(suffix))) }
	e := Endpoint{
		URL: getenv(string(s.AddressVariable)), Token: secret.New(getenv(string(s.TokenVariable))),
		CAFile: get("CACERT"), CAPath: get("CAPATH"), ServerName: get("TLS_SERVER_NAME"),
		ClientCert: get("CLIENT_CERT"), ClientKey: get("CLIENT_KEY"),
	}
	switch s {
	case Consul:
		e.ForceTLS, _ = strconv.ParseBool(get("HTTP_SSL"))
		e.TokenFile, e.BasicAuth = get("HTTP_TOKEN_FILE"), secret.New(get("HTTP_AUTH"))
		for _, suffix := range []string{"NAMESPACE", "PARTITION"} {
			if cmp.Or(get(suffix), "default") != "default" {
				e.Unsupported = s.Variable(suffix)
			}
		}
	case Vault:
		e.Realm = get("NAMESPACE")
		if home := getenv("HOME"); home != "" {
			e.SavedTokenFile = filepath.Join(home, ".vault-token")
		}
	case Nomad:
		e.Realm = get("REGION")
	}
	return e
}

// withOpenBao lets each BAO_ variable stand for its VAULT_ one. The address decides which comes first, so that one
// server's token does not go to the other.
func withOpenBao(getenv func(string) string) func(string) string {
	if getenv("VAULT_ADDR") != "" {
		return getenv
	}
	return func(name string) string {
		bao := getenv(strings.Replace(name, "VAULT_", "BAO_", 1))
		if getenv("BAO_ADDR") != "" {
			return cmp.Or(bao, getenv(name))
		}
		return cmp.Or(getenv(name), bao)
	}
}

// Open reads the endpoint's files, and returns a client and the CAs that it trusts, which are none if it uses the
// system's roots. It makes no request.
func (s *Server) Open(e Endpoint, network pinned.Network) (Client, []*x509.Certificate, error) {
	if e.Unsupported != "" {
		return Client{}, nil, fault.New(fault.Usage, "%s is set, %w", string(e.Unsupported), ErrTenancy).
			Next("unset it to work there")
	}
	conn, cas, err := s.connect(e, network)
	if err != nil {
		return Client{}, nil, err
	}
	c := Client{Server: s, Conn: conn, Realm: Trim(e.Realm)}
	if !e.BasicAuth.Empty() {
		c.Authorization = secret.New("Basic " + base64.StdEncoding.EncodeToString([]byte(e.BasicAuth.Reveal())))
	}
	var named, saved []byte
	if e.TokenFile != "" {
		if named, err = os.ReadFile(e.TokenFile); err != nil {
			return c, nil, fault.New(fault.Usage, "%s_FILE: %w", string(s.TokenVariable), err).Next("check the path")
		}
	}
	token := cmp.Or(paste.Token(string(named)), strings.TrimSpace(e.Token.Reveal()))
	if token == "" && e.SavedTokenFile != "" {
		saved, _ = os.ReadFile(e.SavedTokenFile) // without one, the server says what is missing
	}
	c.Token = secret.New(cmp.Or(token, paste.Token(string(saved))))
	return c, cas, nil
}

func (s *Server) connect(e Endpoint, network pinned.Network) (*pinned.Client, []*x509.Certificate, error) {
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
			return nil, nil, fault.New(fault.Usage, "cannot load the client certificate: %w", err).
				Next("check the variables that name it and its key")
		}
		trust.Certificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	url := cmp.Or(e.URL, s.defaultURL)
	if e.ForceTLS {
		url = strings.TrimPrefix(url, "http://")
	} else if s == Consul && !strings.Contains(url, "://") {
		url = "http://" + url
	}
	if socket, ok := strings.CutPrefix(url, "unix://"); ok {
		url, network.Dial = "http://localhost", func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	address, err := pinned.Address(url, "443")
	if err != nil {
		return nil, nil, fault.New(fault.Usage, "%s %w", s.AddressVariable, err).Next("set it to https://HOST:PORT")
	}
	client := network.Client(address, trust)
	client.MaxReply = operatorReply
	return client, cas, nil
}

func (e Endpoint) authorities() ([]*x509.Certificate, error) {
	switch {
	case strings.TrimSpace(e.CAPEM) != "":
		return parseAuthorities("the text given as the CA", []byte(e.CAPEM))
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
		return nil, fault.New(fault.Usage, "%s %w", e.CAPath, errors.Join(pinned.ErrNoCertificate, err)).
			Next("name the folder of the server's CA")
	}
	return all, nil
}

// ReadAuthorities reads a PEM bundle that an operator has named.
func ReadAuthorities(path string) ([]*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.New(fault.Usage, "cannot read the CA: %w", err).Next("check the path")
	}
	return parseAuthorities(path, data)
}

func parseAuthorities(source string, data []byte) ([]*x509.Certificate, error) {
	cas, err := pinned.Certificates(paste.Text(data))
	if err != nil {
		return nil, fault.New(fault.Usage, "%s %w", source, err).Next("name the certificate of the server's CA")
	}
	return cas, nil
}
