package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// newVaultPKI makes a CA, and a certificate from it for HostIP.
func newVaultPKI(t T) (ca string, server KeyPair) { return newVaultPKIFor(t, "") }

// newVaultPKIFor makes the certificate for name alone, unless that is empty.
func newVaultPKIFor(t T, name string) (ca string, server KeyPair) {
	t.Helper()
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	from := time.Now().Add(-time.Hour)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Vault CA"}, NotBefore: from, NotAfter: from.AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "vault"}, NotBefore: from, NotAfter: root.NotAfter,
		IPAddresses: []net.IP{net.ParseIP(HostIP)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if name != "" {
		leaf.IPAddresses, leaf.DNSNames = nil, []string{name}
	}
	rootDER, err := x509.CreateCertificate(rand.Reader, root, root, caKey.Public(), caKey)
	Must(t, err)
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, root, key.Public(), caKey)
	Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	return encodePEM("CERTIFICATE", rootDER),
		KeyPair{encodePEM("CERTIFICATE", leafDER), encodePEM("PRIVATE KEY", private)}
}
