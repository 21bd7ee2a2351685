package pinned

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"
)

type issued struct {
	cert *x509.Certificate
	key  crypto.Signer
}

func year(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 0, 0, time.UTC) }

// issue makes a certificate that is valid from 2100 to 2110, and so not by the clock of any test.
func issue(t *testing.T, name string, isCA bool, by *issued, key crypto.Signer) *issued {
	t.Helper()
	if key == nil {
		key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: year(2100), NotAfter: year(2110),
		IsCA: isCA, BasicConstraintsValid: true,
	}
	if by == nil {
		by = &issued{template, key}
	}
	// The library signs only for a parent that says it is a CA. A forger need not be so polite.
	parent := *by.cert
	parent.IsCA = true
	der, err := x509.CreateCertificate(rand.Reader, template, &parent, key.Public(), by.key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &issued{cert, key}
}

func TestAuthority(t *testing.T) {
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 2048)
	ca, rsaCA := issue(t, "ca", true, nil, nil), issue(t, "ca", true, nil, rsaKey)
	namesake := issue(t, "ca", true, nil, nil)
	middle, client := issue(t, "middle", true, ca, nil), issue(t, "client", false, ca, nil)
	server := func(by *issued) *issued { return issue(t, "server", false, by, nil) }
	lone := server(nil)

	for _, c := range []struct {
		name   string
		pin    *issued
		chain  []*issued
		minted int
		want   bool
	}{
		{"leaf alone", ca, []*issued{server(ca)}, 2000, true},
		{"with its CA", ca, []*issued{server(ca), ca}, 2000, true},
		{"RSA", rsaCA, []*issued{server(rsaCA)}, 2000, true},
		{"through an intermediate", ca, []*issued{server(middle), middle}, 2000, true},
		{"self-signed and pinned", lone, []*issued{lone}, 2000, true},
		{"for the host that was dialled", ca, []*issued{issue(t, "host", false, ca, nil)}, 2000, true},
		{"another CA of the same name", ca, []*issued{server(namesake), namesake}, 2000, false},
		{"the right CA tacked on", ca, []*issued{server(namesake), ca}, 2000, false},
		{"self-signed", ca, []*issued{lone}, 2000, false},
		{"a client's certificate", ca, []*issued{client}, 2000, false},
		{"signed by a client", ca, []*issued{server(client), client}, 2000, false},
		{"expired before the mint", ca, []*issued{server(ca)}, 2111, false},
	} {
		var chain []*x509.Certificate
		for _, link := range c.chain {
			chain = append(chain, link.cert)
		}
		trust := Authority(Pins([]*x509.Certificate{c.pin.cert}), "server", year(c.minted))
		if err := trust.verify("host:1", chain); (err == nil) != c.want || trust.Plain {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
