package lab

import (
	"fmt"
	"net/http"
	"path/filepath"
)

// StartProxy starts a real Vault Proxy that logs in with the token, and returns its HTTPS address and its CA's file.
// use is its use_auto_auth_token.
func (v *Vault) StartProxy(t T, token, use string) (address, caFile string) {
	t.Helper()
	dir, address := Dir(t), FreeAddress()
	ca, identity := newVaultPKI(t)
	write := func(name, text string) string { return WriteFile(t, filepath.Join(dir, name), text) }
	config := fmt.Sprintf(`
vault {
  address = "https://%s"
  ca_cert = %q
}
auto_auth {
  method {
    type = "token_file"
    config = { token_file_path = %q }
  }
}
api_proxy { use_auto_auth_token = %s }
listener "tcp" {
  address = %q
  tls_cert_file = %q
  tls_key_file = %q
}
`, v.Address(), v.CAFile, write("token", token), use, address,
		write("cert.pem", identity.Certificate), write("key.pem", identity.Key))
	process := Start(t, VaultCommand(t, nil, "proxy", "-config", write("proxy.hcl", config)))
	client := vaultClient(t, ca)
	Eventually(t, func() error {
		if !process.Running() {
			t.Fatalf("the proxy ended: %v", process.Wait(t))
		}
		self := "https://" + address + "/v1/auth/token/lookup-self"
		reply, err := fetchReply(client, http.Header{}, http.MethodGet, self, nil)
		if err != nil {
			return err
		}
		return reply.decode(nil)
	})
	return address, write("ca.pem", ca)
}
