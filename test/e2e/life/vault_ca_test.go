//go:build lab

package life_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultCAIsRotated(t *testing.T) {
	t.Parallel()
	v := e2e.VaultCluster{Vault: lab.StartVault(t, lab.VaultOptions{})}
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	old := lab.ReadFile(t, v.CAFile)
	caFile := lab.WriteFile(t, filepath.Join(lab.Dir(t), "ca.pem"), old)
	config := func(options string) string { return "joins: {default: {vault: {" + options + "}}}" }
	joined := func(config string, flags ...string) *lab.Machine {
		m := v.NewTicket(t, flags...).Given(t, config).Machine
		m.Join(t).Expect(t, 0)
		return m
	}
	wantCA := func(m *lab.Machine, want string) {
		t.Helper()
		if lab.ReadFile(t, filepath.Join(m.Out, "tokenjoin-ca.pem")) != want {
			t.Error("the written CA is not the configured one")
		}
	}
	read := ", read: {app: " + path + "}"
	reader := joined(config("ca_file: "+caFile+read), "--policy", policy, "--token-ttl", "1h")
	data := joined(config("ca_file: "+caFile), "--kv", path)
	byTicket := joined("", "--policy", policy)
	leaver := joined("", "--policy", policy)

	// Only the file's content changes. The server does not have to for the machines to learn of the new CA.
	next, present := v.NextIdentity(t, "")
	lab.WriteFile(t, caFile, old+next)
	for _, m := range []*lab.Machine{reader, data} {
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew"), "renewed")
		wantCA(m, old+next)
	}
	wantIdle(t, reader, "not-due")
	wantIdle(t, data, "nothing-to-renew")
	present()
	e2e.WantCLIReads(t, reader, path, "key", "value")

	// A CA that is taken out of the file is no longer trusted.
	lab.WriteFile(t, caFile, old)
	e2e.Tend(t, reader, "status", "--verify").Expect(t, e2e.ExitUnproven)
	e2e.Tend(t, reader, "renew").Expect(t, e2e.ExitUnproven)
	wantCA(reader, old+next)

	// The next certificate is from yet another CA, and is for a name and no address.
	last, present := v.NextIdentity(t, "vault.internal")
	present()
	lab.WriteFile(t, caFile, last)
	e2e.Tend(t, reader, "renew").Expect(t, e2e.ExitUnproven)
	named := "server_name: vault.internal, ca_file: " + caFile
	for _, m := range []*lab.Machine{reader, byTicket, leaver} {
		m.GiveConfig(t, config(named+read))
	}
	e2e.Tend(t, reader, "status", "--verify").Expect(t, 0)
	e2e.WantRenewal(t, e2e.Tend(t, reader, "renew", "--force"), "renewed")
	byTicket.Join(t).Expect(t, 0)
	for _, m := range []*lab.Machine{reader, byTicket} {
		wantCA(m, last)
		e2e.WantCLIReads(t, m, path, "key", "value")
	}

	// A file that is lost or spoilt leaves the last good CA in charge.
	lab.WriteFile(t, caFile, "")
	spoilt := e2e.Tend(t, reader, "renew", "--force")
	if e2e.WantRenewal(t, spoilt, "renewed"); !strings.Contains(spoilt.Stderr, caFile) {
		t.Errorf("no warning from %v", spoilt)
	}
	wantCA(reader, last)

	lab.WriteFile(t, caFile, last)
	token := e2e.HeldToken(t, leaver) // its journal has neither the new CA nor the name
	if e2e.WantLeft(t, leaver, e2e.Tend(t, leaver, "leave"), 0, token); v.Accepts(t, token) {
		t.Error("the token is still valid")
	}
}
