//go:build lab

package life_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// rotatingFront stands before a real server, with a self-signed certificate that can be replaced.
type rotatingFront struct {
	address, caFile string
	pair            atomic.Pointer[tls.Certificate]
}

func newRotatingFront(t *testing.T, server, name, serverCA string) *rotatingFront {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(lab.ReadFile(t, serverCA)))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: server})
	proxy.Transport = &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: name, MinVersion: tls.VersionTLS12},
	}
	f := &rotatingFront{caFile: filepath.Join(lab.Dir(t), "ca.pem")}
	lab.WriteFile(t, f.caFile, f.rotate(t))
	front := httptest.NewUnstartedServer(proxy)
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.Listener = tls.NewListener(front.Listener, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return f.pair.Load(), nil },
	})
	front.Start()
	t.Cleanup(front.Close)
	f.address = front.Listener.Addr().String()
	return f
}

// rotate puts a new certificate in use, and returns it in PEM.
func (f *rotatingFront) rotate(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	lab.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "front"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	lab.Must(t, err)
	f.pair.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key})
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// wantFollowed rotates the CA, which the machine must distrust until it is in ca_file.
func (f *rotatingFront) wantFollowed(t *testing.T, m *lab.Machine) (ca string) {
	t.Helper()
	ca = f.rotate(t)
	m.Status(t, "--verify").Expect(t, e2e.ExitUnproven)
	lab.WriteFile(t, f.caFile, ca)
	m.Status(t, "--verify").Expect(t, 0)
	return ca
}

func TestConsulLoginFollowsItsCAFile(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	f := newRotatingFront(t, c.Servers[0].HTTPS(), "server."+lab.ConsulDatacenter+".consul", c.CAFile)
	m, node := lab.NewMachine(t), lab.UniqueName("node")
	jwt := lab.WriteFile(t, filepath.Join(m.Dir, "jwt"), c.Signer.JWT(t, node, time.Hour))
	m.GiveConfig(t, fmt.Sprintf(
		"joins: {default: {addresses: [%q], consul: {ca_file: %s, login: {method: %s, jwt_file: %s}}}}",
		f.address, f.caFile, c.NewAuthMethod(t, c.Signer), jwt))
	m.Join(t).Expect(t, 0)

	ca := f.wantFollowed(t, m)
	e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
	if lab.ReadFile(t, filepath.Join(m.Out, "tokenjoin-ca.pem")) != ca || len(c.AgentTokens(t, node)) != 1 {
		t.Error("want the new CA installed, and the old token logged out")
	}
	f.wantFollowed(t, m)
	if e2e.Tend(t, m, "leave").Expect(t, 0); len(c.AgentTokens(t, node)) != 0 {
		t.Error("the token is left")
	}
}

func TestConsulTicketFollowsTheCAFile(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	f := newRotatingFront(t, c.Servers[0].HTTPS(), "server."+lab.ConsulDatacenter+".consul", c.CAFile)
	cert, err := x509.ParseCertificate(f.pair.Load().Certificate[0])
	lab.Must(t, err)
	k := c.NewTicket(t, "--address", f.address).Parsed
	k.Pins = [][]byte{cert.RawSubjectPublicKeyInfo}
	m, _ := e2e.MachineHolding(t, k.Encode().Reveal())
	m.GiveConfig(t, "joins: {default: {consul: {ca_file: "+f.caFile+"}}}")
	m.Join(t).Expect(t, 0)
	f.wantFollowed(t, m)
}

func TestNomadFollowsItsCAFile(t *testing.T) {
	t.Parallel()
	n := e2e.SharedNomadCluster(t)
	f := newRotatingFront(t, n.Servers[0].HTTPS(), n.Servers[0].IP, n.CAFile)
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", n.Policy, "--address", f.address))
	m.GiveConfig(t, "joins: {default: {nomad: {ca_file: "+f.caFile+"}}}")
	m.Join(t).Expect(t, 0)
	ca := f.wantFollowed(t, m)

	m.GiveConfig(t, "joins: {default: {nomad: {ca_file: "+lab.WriteFile(t, f.caFile+".new", ca)+"}}}")
	if m.Join(t).Expect(t, 0); lab.ReadFile(t, filepath.Join(m.Out, "tokenjoin-ca.pem")) != ca {
		t.Error("the CA that the config now names is not installed")
	}
}
