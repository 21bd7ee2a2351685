//go:build lab

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const TokenKey = "user.tokenjoin.token"

var Flavors = []lab.Flavor{lab.LXD, lab.Incus}

var shared struct {
	sync.Mutex
	servers map[lab.Flavor]*lab.Server
}

// Lasting leaves what it starts running until the lab ends.
type Lasting struct{ *testing.T }

func (Lasting) Cleanup(func()) {}

// SharedServer is for tests that change nothing server-wide.
func SharedServer(t *testing.T, flavor lab.Flavor) *lab.Server {
	shared.Lock()
	defer shared.Unlock()
	if shared.servers == nil {
		shared.servers = map[lab.Flavor]*lab.Server{}
	}
	if shared.servers[flavor] == nil {
		shared.servers[flavor] = lab.StartServer(Lasting{t}, flavor)
	}
	return shared.servers[flavor]
}

func OnEachFlavor(t *testing.T, test func(*testing.T, lab.Flavor)) {
	t.Parallel()
	for _, flavor := range Flavors {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			test(t, flavor)
		})
	}
}

// OnEach runs a test with a new machine against each flavor's shared server.
func OnEach(t *testing.T, test func(*testing.T, *lab.Server, *lab.Machine)) {
	OnEachFlavor(t, func(t *testing.T, flavor lab.Flavor) { test(t, SharedServer(t, flavor), lab.NewMachine(t)) })
}

type TrustStore interface {
	Pending(lab.T, lab.Token) bool
	Certificates(lab.T, string) []string
}

type LXDTarget struct {
	Store    TrustStore
	Listens  string
	NewToken func(*testing.T) lab.Token
	Client   lab.Flavor
}

func (l LXDTarget) Address() string { return l.Listens }

func (l LXDTarget) Mint(t *testing.T, address string) Ticket {
	return LXDTicket{l, l.NewToken(t).At(address)}
}

type LXDTicket struct {
	LXDTarget
	Token lab.Token
}

func (k LXDTicket) Text() string { return k.Token.Text() }

func (k LXDTicket) Secrets() []string { return []string{k.Token.Secret, k.Text()} }

func (k LXDTicket) Live(t *testing.T) bool { return k.Store.Pending(t, k.Token) }

func (k LXDTicket) Grants(t *testing.T) int { return len(k.Store.Certificates(t, k.Token.Name)) }

func (k LXDTicket) Use(t *testing.T, out string) {
	t.Helper()
	lab.Exec(t, k.Client.Reader(t, out, "query", "/1.0/instances")).Expect(t, 0)
}

// InInstance makes the machine the inside of a new instance.
func InInstance(t *testing.T, s *lab.Server, m *lab.Machine) *lab.Instance {
	t.Helper()
	instance := s.NewInstance(t)
	m.Flags = append(m.Flags, "--lxd-socket", instance.Socket)
	return instance
}

// WantTrusted checks that the token yielded exactly the certificate in out, and that the stock client works there.
func WantTrusted(t *testing.T, s *lab.Server, token lab.Token, out string) {
	t.Helper()
	if got, want := s.Certificates(t, token.Name), InstalledPair(t, out).
		Fingerprint(t); !slices.Equal(got, []string{want}) {
		t.Fatalf("the server trusts %v as %s, want %s alone", got, token.Name, want)
	}
	if s.Pending(t, token) {
		t.Error("the token is still live")
	}
	WantClientWorks(t, s, out)
}

func WantClientWorks(t *testing.T, s *lab.Server, out string, remote ...string) {
	t.Helper()
	lab.Exec(t, s.Reader(t, out, append([]string{"list", "-c", "n"}, remote...)...)).Expect(t, 0)
}

func WantLive(t *testing.T, s TrustStore, token lab.Token) {
	t.Helper()
	if !s.Pending(t, token) || len(s.Certificates(t, token.Name)) != 0 {
		t.Fatal("the token was spent")
	}
}

func InstalledPair(t *testing.T, out string) lab.KeyPair {
	t.Helper()
	return lab.KeyPair{
		Certificate: lab.ReadFile(t, filepath.Join(out, "client.crt")),
		Key:         lab.ReadFile(t, filepath.Join(out, "client.key")),
	}
}

func InstallPair(t *testing.T, out string, pair lab.KeyPair) {
	t.Helper()
	lab.WriteFile(t, filepath.Join(out, "client.crt"), pair.Certificate)
	lab.WriteFile(t, filepath.Join(out, "client.key"), pair.Key)
}

func NewPair(t *testing.T) lab.KeyPair { return lab.NewKeyPair(t, time.Now().Add(-time.Hour)) }

// ClientTrusting returns a transport that holds pair, and accepts only the given server.
func ClientTrusting(t *testing.T, server, pair lab.KeyPair) *http.Transport {
	leaf := server.TLS(t).Leaf
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: leaf.DNSNames[0],
			Certificates: []tls.Certificate{pair.TLS(t)}},
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}
