//go:build lab

package sources_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestCredentialContract(t *testing.T) {
	t.Parallel()
	e2e.Contract{Target: ownLXD(t), Deliver: func(t *testing.T, m *lab.Machine, token string) func() bool {
		path := lab.WriteFile(t, filepath.Join(m.Dir, "credentials", "tokenjoin.token"), token)
		m.Env = append(m.Env, "CREDENTIALS_DIRECTORY="+filepath.Dir(path))
		return func() bool { return e2e.Exists(path) }
	}}.RunForSource(t)
}

// A credentialStore is one way in which credentials reach a machine.
type credentialStore struct {
	place, fate string
	give        func(t *testing.T, g guest, credentials map[string]string)
}

func credentialStores() map[string]credentialStore {
	inFolder := func(dir string, readOnly bool) func(*testing.T, guest, map[string]string) {
		return func(t *testing.T, g guest, credentials map[string]string) {
			for name, value := range credentials {
				lab.WriteFile(t, g.Path(dir+"/"+name), value)
			}
			if strings.HasSuffix(dir, ".service") {
				g.Env = append(g.Env, "CREDENTIALS_DIRECTORY="+dir)
			}
			if readOnly {
				lab.MakeReadOnly(t, g.Path(dir))
			}
		}
	}
	inSMBIOS := func(entry, form string, encode func([]byte) string) func(*testing.T, guest, map[string]string) {
		return func(t *testing.T, g guest, credentials map[string]string) {
			texts := []string{"a vendor's own string"}
			g.SetOEMStrings(t, "11-0", texts...)
			for name, value := range credentials {
				texts = append(texts, form+":"+name+"="+encode([]byte(value)))
			}
			g.SetOEMStrings(t, entry, texts...)
		}
	}
	const unit = "/run/credentials/tokenjoin.service"
	return map[string]credentialStore{
		"unit":      {unit, "read-only", inFolder(unit, true)},
		"system":    {"/run/credentials/@system", "read-only", inFolder("/run/credentials/@system", true)},
		"credstore": {"/run/credstore", "erased", inFolder("/run/credstore", false)},
		"smbios": {"smbios", "read-only",
			inSMBIOS("11-0", "io.systemd.credential", func(b []byte) string { return string(b) })},
		"smbios binary": {"smbios", "read-only",
			inSMBIOS("11-1", "io.systemd.credential.binary", base64.StdEncoding.EncodeToString)},
		"fw_cfg": {"fw_cfg", "read-only", func(t *testing.T, g guest, credentials map[string]string) {
			for name, value := range credentials {
				g.SetFwCfg(t, "opt/io.systemd.credentials/"+name, value)
			}
		}},
	}
}

func TestCredentialInEachStore(t *testing.T) {
	t.Parallel()
	for name, store := range credentialStores() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGuest(t)
			token, out := g.server.Mint(t), g.Out
			g.Out = ""
			store.give(t, g, map[string]string{
				"tokenjoin.host.token": token.Text(),
				"tokenjoin.config":     fmt.Sprintf("joins: {host: {out: %s}}", out),
				"ssh.authorized_keys":  "not ours",
			})
			for _, result := range []lab.Result{g.join(t), g.join(t), g.status(t)} {
				g.wantSpent(t, token, result)
				if left := e2e.WantCopy(t, result,
					store.fate); left.Place != "credential:"+store.place+"/tokenjoin.host.token" {
					t.Errorf("the copy is reported as %+v", left)
				}
			}
			if !e2e.Exists(filepath.Join(out, "client.key")) {
				t.Error("tokenjoin.config was not used")
			}
			if store.fate == "erased" && e2e.Exists(g.Path(store.place+"/tokenjoin.host.token")) {
				t.Error("the token is still there")
			}
		})
	}
}

func TestCredentialNamedInTheConfigIsFoundInEveryStore(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"lxd-token", "tokenjoin.token"} {
		g := newGuest(t)
		token := g.server.Mint(t)
		g.GiveConfig(t, "joins: {host: {source: {credential: "+name+"}}}")
		e2e.WantFailure(t, g.join(t), e2e.ExitNoToken, "credential:"+name)
		for _, store := range []string{"smbios", "system", "credstore"} {
			credentialStores()[store].give(t, g, map[string]string{name: token.Text()})
		}
		result := g.join(t)
		g.wantSpent(t, token, result)
		if join := e2e.OnlyJoin(t, result); join.Name != "host" || len(join.Copies) != 3 ||
			e2e.Exists(g.Path("/run/credstore/"+name)) {
			t.Errorf("want three copies, with the file erased, from %v", result)
		}
	}
}

func TestCredentialBadInput(t *testing.T) {
	t.Parallel()
	g := newGuest(t)
	one, other := g.server.Mint(t), g.server.Mint(t)
	const text = "io.systemd.credential:tokenjoin.token="
	fails := func(exit int, words ...string) {
		t.Helper()
		result := g.join(t)
		e2e.WantFailure(t, result, exit, words...)
		g.wantUnspent(t, result, one, other)
	}

	g.SetOEMStrings(t, "11-0", "io.systemd.credential:tokenjoin.tokn="+one.Text())
	fails(e2e.ExitNoToken, "smbios/tokenjoin.tokn")
	g.SetOEMStrings(t, "11-0", "io.systemd.credential.binary:tokenjoin.token=!"+one.Text())
	fails(e2e.ExitUsage, "base64")
	g.SetOEMStrings(t, "11-0", text+one.Text(), text+other.Text())
	fails(e2e.ExitUsage, "two different values")

	g.SetOEMStrings(t, "11-0", text+one.Text())
	g.SetFwCfg(t, "opt/io.systemd.credentials/tokenjoin.token", other.Text())
	fails(e2e.ExitUsage, "two different tokens", "credential:smbios/tokenjoin.token",
		"credential:fw_cfg/tokenjoin.token")

	// A container sees its host's firmware, and must not spend its host's token.
	lab.WriteFile(t, g.Path("/run/systemd/container"), "lxc\n")
	fails(e2e.ExitNoToken)

	lab.WriteFile(t, g.Path("/run/credstore/tokenjoin.token"), strings.Repeat("A", 65<<10))
	fails(e2e.ExitUsage, "64 KiB")
}
