package pinned

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"time"
)

// ErrNoCertificate means that some PEM text holds no certificate.
var ErrNoCertificate = errors.New("holds no PEM certificate")

// Certificates parses a PEM bundle.
func Certificates(bundle string) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			certs = append(certs, cert)
		}
	}
	if len(certs) == 0 {
		return nil, ErrNoCertificate
	}
	return certs, nil
}

// Bundle is the reverse of [Certificates].
func Bundle(certs []*x509.Certificate) string {
	var bundle bytes.Buffer
	for _, cert := range certs {
		_ = pem.Encode(&bundle, &pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
	}
	return bundle.String()
}

// Pins returns the public keys of CAs, in the form that [Authority] takes.
func Pins(cas []*x509.Certificate) [][]byte {
	var pins [][]byte
	for _, ca := range cas {
		if !slices.ContainsFunc(pins, func(pin []byte) bool { return bytes.Equal(pin, ca.RawSubjectPublicKeyInfo) }) {
			pins = append(pins, ca.RawSubjectPublicKeyInfo)
		}
	}
	return pins
}

// Authority trusts a server whose certificate comes from a CA with one of the given public keys, or without
// any from the system's roots, and is for the host that was dialled or for serverName. With no CA there is
// nothing to prove a loopback address by, so that may be plain HTTP.
//
// A boot clock is not asked. The certificate must not have expired by notBefore, a time known to have passed.
func Authority(pins [][]byte, serverName string, notBefore time.Time) Trust {
	names := []string{}
	if serverName != "" && len(pins) > 0 {
		names = append(names, serverName)
	}
	return Trust{Names: names, Plain: len(pins) == 0, Verify: func(chain []*x509.Certificate) error {
		options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
		times := []time.Time{notBefore, chain[0].NotBefore}
		for _, cert := range chain[1:] {
			options.Intermediates.AddCert(cert)
		}
		if len(pins) > 0 {
			options.Roots = roots(pins, chain)
		} else {
			// A public CA vouches for a name only for as long as it says, so here the clock counts if it is later.
			times = append(times, time.Now())
		}
		options.CurrentTime = slices.MaxFunc(times, time.Time.Compare)
		_, err := chain[0].Verify(options)
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
			return errors.New("its certificate is not from the expected CA")
		}
		return err
	}}
}

// roots makes a CA certificate for each key under each issuer's name in the chain, since a pin has no name. Only a
// signature by that key can then make one fit.
func roots(pins [][]byte, chain []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	signer := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) // nothing checks a root's own signature
	for _, pin := range pins {
		key, err := x509.ParsePKIXPublicKey(pin)
		if err != nil {
			continue
		}
		// A self-signed server is its own CA.
		if bytes.Equal(pin, chain[0].RawSubjectPublicKeyInfo) {
			pool.AddCert(chain[0])
		}
		for _, cert := range chain {
			template := &x509.Certificate{
				RawSubject: cert.RawIssuer, IsCA: true, BasicConstraintsValid: true,
				NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
			}
			// A key that cannot be a CA's gives no certificate, and so no root.
			der, _ := x509.CreateCertificate(rand.Reader, template, template, key, signer)
			if root, err := x509.ParseCertificate(der); err == nil {
				pool.AddCert(root)
			}
		}
	}
	return pool
}
