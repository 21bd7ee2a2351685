package lab

import (
	"net/http"
	"path/filepath"
	"syscall"
)

// NextIdentity makes a new CA and a certificate from it, which is for name, or for HostIP if that is empty. After
// present has returned, the first server shows that certificate, and CAFile is still the old CA.
func (v *Vault) NextIdentity(t T, name string) (ca string, present func()) {
	t.Helper()
	ca, identity := newVaultPKIFor(t, name)
	return ca, func() {
		t.Helper()
		s := v.Servers[0]
		WriteFile(t, filepath.Join(filepath.Dir(s.config), "cert.pem"), identity.Certificate)
		WriteFile(t, filepath.Join(filepath.Dir(s.config), "key.pem"), identity.Key)
		s.process.Signal(t, syscall.SIGHUP)
		v.client = vaultClient(t, ca)
		v.client.Transport.(*http.Transport).TLSClientConfig.ServerName = name
		v.awaitHealth(t, s, http.StatusOK)
	}
}
