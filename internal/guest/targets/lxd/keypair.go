package lxd

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"os"
	"slices"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// ErrUnfitCertificate means that the server would burn the token and then reject the client's certificate.
var ErrUnfitCertificate = errors.New("the server would reject this client certificate")

// keyPair is a client certificate and its key, in PEM.
type keyPair struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

const validYears = lxdapi.ValidYears

// newKeyPair makes a self-signed pair. It is valid from 1970, because a server burns the token of a client
// whose certificate it finds too young, and a boot clock may be fast. P-256 is the cheapest curve that LXD takes.
func newKeyPair(now time.Time) (keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keyPair{}, err
	}
	host, _ := os.Hostname()
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"tokenjoin"}, CommonName: "tokenjoin@" + host},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              now.AddDate(validYears, 0, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return keyPair{}, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return keyPair{Cert: toPEM("CERTIFICATE", cert), Key: toPEM("EC PRIVATE KEY", der)}, err
}

func toPEM(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func (k keyPair) parse() (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair([]byte(k.Cert), []byte(k.Key))
	return &pair, err
}

// fit checks what the server checks only after it has cancelled the token. serverTime may be zero.
func fit(cert *x509.Certificate, serverTime time.Time, wantsCA bool) error {
	unfit := func(format string, args ...any) *fault.Error {
		return fault.New(fault.Local, "%w: "+format, append([]any{ErrUnfitCertificate}, args...)...).
			Next("replace %s and %s, or remove them to have a new pair made; the token is unspent",
				lxcconfig.CertFile, lxcconfig.KeyFile)
	}
	rsaKey, isRSA := cert.PublicKey.(*rsa.PublicKey)
	switch {
	case wantsCA:
		return unfit("it takes only those that its CA has signed").
			Next("put a %s and %s from that CA in the output folder; the token is unspent",
				lxcconfig.CertFile, lxcconfig.KeyFile)
	case isRSA && rsaKey.Size()*8 < 2048:
		return unfit("its RSA key is shorter than 2048 bits")
	case serverTime.IsZero():
		return nil
	case serverTime.Before(cert.NotBefore):
		e := unfit("it is not valid before %s, and the server's clock says %s",
			stamp(cert.NotBefore), stamp(serverTime))
		e.Temporary = cert.NotBefore.Sub(serverTime) < time.Minute
		return e
	case serverTime.Add(time.Minute).After(cert.NotAfter):
		return unfit("it expired at %s, and the server's clock says %s", stamp(cert.NotAfter), stamp(serverTime))
	}
	return nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// overlaps reports whether k is at least half of other, as after an install that was cut short.
func (k keyPair) overlaps(other keyPair) bool { return k.Key == other.Key || k.Cert == other.Cert }

// fingerprint is "" for a pair with no certificate.
func (k keyPair) fingerprint() string {
	cert, err := lxdapi.ParseCertificate(k.Cert)
	if err != nil {
		return ""
	}
	return pinned.Fingerprint(cert)
}

// looksGenerated reports whether the certificate is like those of [newKeyPair]. That does not show that this machine
// made it, so it counts only where no record can tell.
func (k keyPair) looksGenerated() bool {
	cert, err := lxdapi.ParseCertificate(k.Cert)
	return err == nil && cert.NotBefore.Unix() == 0 && slices.Contains(cert.Subject.Organization, "tokenjoin")
}
