package lab

import "path/filepath"

// Identity returns the certificate and key that the servers present.
func (v *Vault) Identity(t T) KeyPair {
	t.Helper()
	dir := filepath.Dir(v.Servers[0].config)
	return KeyPair{ReadFile(t, filepath.Join(dir, "cert.pem")), ReadFile(t, filepath.Join(dir, "key.pem"))}
}
