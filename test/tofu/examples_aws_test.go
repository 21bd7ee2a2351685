//go:build lab

package tofu_test

import (
	"crypto/rand"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestExampleAWSRunner(t *testing.T) {
	t.Parallel()
	vault, role, secret := lab.StartVault(t, lab.VaultOptions{}), lab.NewAWSRole(), "glrt-"+rand.Text()
	vault.Put(t, "runner", map[string]any{"token": secret})
	vault.Put(t, "other", map[string]any{"token": "not the runner's"})
	host, port, err := net.SplitHostPort(vault.Address())
	lab.Must(t, err)

	e := newExample(t, "aws-runner", vault.Env()...)
	e.replacePlatform(t, "aws", `
locals { iam_role_arn = "arn:aws:iam::123456789012:role/web" }
output "user_data" { value = local.user_data }`)
	e.setVariables(t, map[string]any{
		"ami": "unused", "subnet_id": "unused", "gitlab_url": "https://gitlab.example.com",
		"vault": map[string]any{
			"host": host, "port": port, "cidr": host + "/32", "ca_file": vault.CAFile, "resolve_ids": false,
			"server_id": "vault.example.com", "sts_region": "eu-west-1",
			"auth_mount": vault.NewAWSLogin(t, role, "eu-west-1", "vault.example.com", "default"),
		},
	})
	e.Apply(t).Expect(t, 0)

	metadata, userData := lab.StartMetadata(t, role.EC2(), lab.FreeAddress()), e.Output(t, "user_data")
	boot := func() *guest {
		return newGuest(t, userData, " aws:\n", " aws:\n          metadata: http://"+metadata.Address+"\n")
	}
	g := boot()
	g.Join(t).Expect(t, 0)
	wantRunnerToken := func(want string) {
		t.Helper()
		if config := lab.ReadFile(t, filepath.Join(g.Dir, "etc/gitlab-runner/config.toml")); !strings.Contains(config,
			"\ntoken = \""+want+"\"\n") {
			t.Errorf("want the token %s in\n%s", want, config)
		}
	}
	wantRunnerToken(secret)
	vault.Put(t, "runner", map[string]any{"token": "glrt-changed"})
	lab.Exec(t, g.Command("renew", "--force", "--state-dir", g.State)).Expect(t, 0)
	wantRunnerToken("glrt-changed")

	token := strings.TrimSpace(lab.ReadFile(t, filepath.Join(g.Dir, "etc/tokenjoin/credentials/vault/tokenjoin.token")))
	for path, want := range map[string]int{"runner": http.StatusOK, "other": http.StatusForbidden} {
		if reply := vault.CallAs(t, token, http.MethodGet, "secret/data/"+path, nil); reply.Status != want {
			t.Errorf("want HTTP %d for %s, got %d", want, path, reply.Status)
		}
	}
	e.Plan(t, "-out=plan").Expect(t, noChanges)
	wantHidden(t, e.Tofu, secret, token, vault.Root)

	e.Destroy(t).Expect(t, 0)
	wantSaid(t, boot().Join(t).Expect(t, 4), "login was refused")
}
