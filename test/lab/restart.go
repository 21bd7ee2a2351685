package lab

import (
	"net/http"
	"os"
	"path/filepath"
)

// Restart starts the server again on its old data, with extra in place of ConsulOptions.Extra.
func (s *ConsulServer) Restart(t T, extra string) {
	t.Helper()
	s.Stop()
	WriteFile(t, filepath.Join(s.dir, "with-extra.json"), extra)
	s.Start(t)
}

// Restart starts the server again on its old data, with extra in place of NomadOptions.Extra.
func (s *NomadServer) Restart(t T, extra string) {
	t.Helper()
	s.Stop()
	WriteFile(t, filepath.Join(s.dir, "with-extra.hcl"), extra+"\n")
	s.Start(t)
}

// Move has the daemon listen on a new address, and no longer on its old one.
func (s *Server) Move(t T) {
	t.Helper()
	s.Address = FreeAddress()
	s.Configure(t, "core.https_address", s.Address)
}

// ReplaceCertificate restarts the daemon without its certificate, so that it makes another. It returns the
// fingerprint.
func (s *Server) ReplaceCertificate(t T) string {
	t.Helper()
	s.Stop()
	Must(t, os.Remove(filepath.Join(s.dir, "server.crt")))
	Must(t, os.Remove(filepath.Join(s.dir, "server.key")))
	s.Start(t)
	return s.Identity(t).Fingerprint(t)
}

// Rejoin starts and unseals a stopped server of a raft cluster. It does not wait for the election.
func (v *Vault) Rejoin(t T, s *VaultServer) {
	t.Helper()
	s.start(t)
	v.awaitHealth(t, s, http.StatusServiceUnavailable)
	Must(t, v.CallAt(t, s, "", http.MethodPut, "sys/unseal", map[string]string{"key": v.unsealKey}).decode(nil))
}

// UnsealKey returns the cluster's one key share.
func (v *Vault) UnsealKey() string { return v.unsealKey }
