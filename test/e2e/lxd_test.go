package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const tokenKey = "user.tokenjoin.token"

var flavors = []lab.Flavor{lab.LXD, lab.Incus}

var shared struct {
	sync.Mutex
	servers map[lab.Flavor]*lab.Server
}

// lasting leaves what it starts running until the lab ends.
type lasting struct{ *testing.T }

func (lasting) Cleanup(func()) {}

// sharedServer is for tests that change nothing server-wide.
func sharedServer(t *testing.T, flavor lab.Flavor) *lab.Server {
	shared.Lock()
	defer shared.Unlock()
	if shared.servers == nil {
		shared.servers = map[lab.Flavor]*lab.Server{}
	}
	if shared.servers[flavor] == nil {
		shared.servers[flavor] = lab.StartServer(lasting{t}, flavor)
	}
	return shared.servers[flavor]
}

func onEachFlavor(t *testing.T, test func(*testing.T, lab.Flavor)) {
	t.Parallel()
	for _, flavor := range flavors {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			test(t, flavor)
		})
	}
}

// onEach runs a test with a new machine against each flavor's shared server.
func onEach(t *testing.T, test func(*testing.T, *lab.Server, *lab.Machine)) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) { test(t, sharedServer(t, flavor), lab.NewMachine(t)) })
}

type trustStore interface {
	Pending(lab.T, lab.Token) bool
	Certificates(lab.T, string) []string
}

type lxdTarget struct {
	store    trustStore
	listens  string
	newToken func(*testing.T) lab.Token
	client   lab.Flavor
}

func (l lxdTarget) address() string { return l.listens }

func (l lxdTarget) mint(t *testing.T, address string) ticket {
	return lxdTicket{l, l.newToken(t).At(address)}
}

type lxdTicket struct {
	lxdTarget
	token lab.Token
}

func (k lxdTicket) text() string            { return k.token.Text() }
func (k lxdTicket) secrets() []string       { return []string{k.token.Secret, k.text()} }
func (k lxdTicket) live(t *testing.T) bool  { return k.store.Pending(t, k.token) }
func (k lxdTicket) grants(t *testing.T) int { return len(k.store.Certificates(t, k.token.Name)) }

func (k lxdTicket) use(t *testing.T, out string) {
	t.Helper()
	lab.Exec(t, k.client.Client(t, out, "query", "/1.0/instances")).Expect(t, 0)
}

func TestContract(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor lab.Flavor) {
		// A server of its own, since the hundreds of clients that this makes would slow the other tests.
		s := lab.StartServer(t, flavor)
		target := lxdTarget{s, s.Address, func(t *testing.T) lab.Token { return s.Mint(t) }, flavor}
		byKey := func(t *testing.T, m *lab.Machine, token string) func() bool {
			instance := inInstance(t, s, m)
			instance.Set(t, tokenKey, token)
			return func() bool { return instance.Get(t, tokenKey) != "" }
		}
		t.Run("file", contract{target, byFile}.run)
		t.Run("key", contract{target, byKey}.run)
	})
}

// inInstance makes the machine the inside of a new instance.
func inInstance(t *testing.T, s *lab.Server, m *lab.Machine) *lab.Instance {
	t.Helper()
	instance := s.NewInstance(t)
	m.Flags = append(m.Flags, "--lxd-socket", instance.Socket)
	return instance
}

// wantTrusted checks that the token yielded exactly the certificate in out, and that the stock client works there.
func wantTrusted(t *testing.T, s *lab.Server, token lab.Token, out string) {
	t.Helper()
	if got, want := s.Certificates(t, token.Name), installedPair(t, out).Fingerprint(t); !slices.Equal(got, []string{want}) {
		t.Fatalf("the server trusts %v as %s, want %s alone", got, token.Name, want)
	}
	if s.Pending(t, token) {
		t.Error("the token is still live")
	}
	wantClientWorks(t, s, out)
}

func wantClientWorks(t *testing.T, s *lab.Server, out string, remote ...string) {
	t.Helper()
	lab.Exec(t, s.Client(t, out, append([]string{"list", "-c", "n"}, remote...)...)).Expect(t, 0)
}

func wantLive(t *testing.T, s trustStore, token lab.Token) {
	t.Helper()
	if !s.Pending(t, token) || len(s.Certificates(t, token.Name)) != 0 {
		t.Fatal("the token was spent")
	}
}

func installedPair(t *testing.T, out string) lab.KeyPair {
	t.Helper()
	return lab.KeyPair{
		Certificate: lab.ReadFile(t, filepath.Join(out, "client.crt")),
		Key:         lab.ReadFile(t, filepath.Join(out, "client.key")),
	}
}

func installPair(t *testing.T, out string, pair lab.KeyPair) {
	t.Helper()
	lab.WriteFile(t, filepath.Join(out, "client.crt"), pair.Certificate)
	lab.WriteFile(t, filepath.Join(out, "client.key"), pair.Key)
}

func newPair(t *testing.T) lab.KeyPair { return lab.NewKeyPair(t, time.Now().Add(-time.Hour)) }

type clientConfig struct {
	DefaultRemote string `yaml:"default-remote"`
	Remotes       map[string]struct{ Addr, Project, Protocol string }
	Aliases       map[string]string
}

func readClientConfig(t *testing.T, out string) (config clientConfig) {
	t.Helper()
	lab.Must(t, yaml.Unmarshal([]byte(lab.ReadFile(t, filepath.Join(out, "config.yml"))), &config))
	return config
}

// clientTrusting returns a transport that holds pair, and accepts only the given server.
func clientTrusting(t *testing.T, server, pair lab.KeyPair) *http.Transport {
	leaf := server.TLS(t).Leaf
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: leaf.DNSNames[0], Certificates: []tls.Certificate{pair.TLS(t)}},
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}
