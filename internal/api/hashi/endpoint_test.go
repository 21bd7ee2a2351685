package hashi_test

import (
	"crypto/x509"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Opening an endpoint makes no request, so nothing is sent to these addresses.
func TestVariablesAreReadAsEachCLIReadsThem(t *testing.T) {
	home := t.TempDir()
	file := filepath.Join(home, ".vault-token")
	if err := os.WriteFile(file, []byte("\ufeffsaved\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	const local = "http://127.0.0.1:8500"
	type env = map[string]string
	for _, c := range []struct {
		server                *hashi.Server
		env                   env
		address, token, realm string
	}{
		{hashi.Consul, env{"CONSUL_HTTP_TOKEN": " own\n"}, local, "own", ""},
		{hashi.Consul, env{"CONSUL_HTTP_ADDR": "http://c.test:1", "CONSUL_HTTP_SSL": "true"}, "c.test:1", "", ""},
		{hashi.Consul, env{"CONSUL_HTTP_TOKEN": "own", "CONSUL_HTTP_TOKEN_FILE": file}, local, "saved", ""},
		{hashi.Vault, env{"HOME": home, "VAULT_NAMESPACE": "/team/"}, "127.0.0.1:8200", "saved", "team"},
		{hashi.Vault, env{"HOME": home, "VAULT_TOKEN": "own", "VAULT_ADDR": "https://v.test"}, "v.test:443", "own", ""},
		{hashi.Vault, env{"BAO_ADDR": "https://b.test", "BAO_TOKEN": "b", "VAULT_TOKEN": "v"}, "b.test:443", "b", ""},
		{hashi.Vault, env{"BAO_ADDR": "https://b.test", "VAULT_NAMESPACE": "n"}, "b.test:443", "", "n"},
		{hashi.Vault, env{"VAULT_ADDR": "v.test", "BAO_ADDR": "b.test", "BAO_TOKEN": "b"}, "v.test:443", "", ""},
		{hashi.Vault, env{"BAO_TOKEN": "b", "VAULT_TOKEN": "v", "BAO_NAMESPACE": "n"}, "127.0.0.1:8200", "v", "n"},
		{hashi.Consul, env{"CONSUL_NAMESPACE": "default", "CONSUL_PARTITION": "default"}, local, "", ""},
		{hashi.Nomad, env{"HOME": home, "NOMAD_REGION": "west"}, "http://127.0.0.1:4646", "", "west"},
	} {
		got := open(t, c.server, c.server.FromEnv(func(name string) string { return c.env[name] }))
		if got.Conn.Address != c.address || got.Token.Reveal() != c.token || got.Realm != c.realm {
			t.Errorf("%v gave %s, %q and %q", c.env, got.Conn.Address, got.Token.Reveal(), got.Realm)
		}
	}
}

func TestCAGivenAsTextProvesTheServer(t *testing.T) {
	server := httptest.NewTLSServer(answering(http.StatusOK, ""))
	defer server.Close()
	bundle := pinned.Bundle([]*x509.Certificate{server.Certificate()})
	c := open(t, hashi.Nomad, hashi.Endpoint{URL: server.URL, CAPEM: bundle, CAFile: "outranked"})
	if err := c.Do(t.Context(), http.MethodGet, "/", nil, nil); err != nil {
		t.Error(err)
	}
}

func TestBadEndpointIsBadUsage(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for name, e := range map[string]hashi.Endpoint{
		"plain HTTP to another host": {URL: "c.test:8500"},
		"no token file":              {TokenFile: missing},
		"no CA file":                 {CAFile: missing},
		"text that is no CA":         {CAPEM: "text"},
		"no client certificate":      {ClientCert: missing},
	} {
		if _, _, err := hashi.Consul.Open(e, pinned.System()); !fault.Is(err, fault.Usage) || fault.Of(err).Hint == "" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnotherNamespaceOrPartitionOfConsulIsRefused(t *testing.T) {
	for _, variable := range []string{"CONSUL_NAMESPACE", "CONSUL_PARTITION"} {
		e := hashi.Consul.FromEnv(func(name string) string { return map[string]string{variable: "team"}[name] })
		_, _, err := hashi.Consul.Open(e, pinned.System())
		if !errors.Is(err, hashi.ErrTenancy) || !fault.Is(err, fault.Usage) ||
			!strings.Contains(err.Error(), variable) {
			t.Errorf("%s gave %v", variable, err)
		}
	}
}
