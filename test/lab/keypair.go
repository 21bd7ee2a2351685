package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"
)

// KeyPair is a self-signed certificate and its key, both in PEM.
type KeyPair struct{ Certificate, Key string }

// NewKeyPair makes a pair that is good for clients and servers, for a year from notBefore.
func NewKeyPair(t T, notBefore time.Time) KeyPair {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "lab"},
		DNSNames:              []string{"lab"},
		NotBefore:             notBefore,
		NotAfter:              notBefore.AddDate(1, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	Must(t, err)
	return KeyPair{
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:         string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private})),
	}
}

// TLS returns the pair as crypto/tls wants it.
func (p KeyPair) TLS(t T) tls.Certificate {
	t.Helper()
	pair, err := tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
	Must(t, err)
	return pair
}

// Fingerprint returns the certificate's SHA-256 in hex.
func (p KeyPair) Fingerprint(t T) string {
	t.Helper()
	return fingerprint(p.TLS(t).Certificate[0])
}

func fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// ServeTLS serves HTTPS on a free address until cleanup, asking clients for a certificate, and returns the address.
func ServeTLS(t T, identity KeyPair, handler http.Handler) string {
	t.Helper()
	server := &httptest.Server{
		Listener: Listen(t, FreeAddress()),
		Config:   &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)},
		TLS:      &tls.Config{Certificates: []tls.Certificate{identity.TLS(t)}, ClientAuth: tls.RequestClientCert},
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
