//go:build lab

package tofu_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// freshCluster is a cluster that nobody has bootstrapped.
type freshCluster struct {
	env []string
	get func(token, path string) (status int, body string)
}

func startFreshConsul(t *testing.T) *lab.Consul {
	t.Helper()
	acls := map[string]any{"acl": map[string]any{"enabled": true, "default_policy": "deny"}}
	return lab.StartConsul(t, lab.ConsulOptions{Servers: 1, NoACLs: true, Config: acls})
}

func startFresh(t *testing.T, kind string) freshCluster {
	t.Helper()
	if kind == "nomad" {
		n := lab.StartNomad(t, lab.NomadOptions{NoBootstrap: true})
		return freshCluster{n.Env(), func(token, path string) (int, string) {
			reply := n.CallAs(t, token, http.MethodGet, path, nil)
			return reply.Status, reply.Body
		}}
	}
	c := startFreshConsul(t)
	return freshCluster{c.Env(), func(token, path string) (int, string) {
		reply := c.CallAs(t, token, http.MethodGet, path, nil)
		return reply.Status, reply.Body
	}}
}

// wantManages checks that token has the accessor, and may list the cluster's tokens.
func (c freshCluster) wantManages(t *testing.T, token, accessor string) {
	t.Helper()
	var self struct{ AccessorID string }
	if _, body := c.get(token, "/v1/acl/token/self"); json.Unmarshal([]byte(body), &self) != nil ||
		self.AccessorID != accessor {
		t.Fatalf("want the token %s, got %s", accessor, body)
	}
	if status, body := c.get(token, "/v1/acl/tokens"); status != http.StatusOK {
		t.Fatalf("the token cannot manage ACLs: %s", body)
	}
}

// readBack has a provisioner, which may be given an ephemeral value, put the token in a file outside the folder.
func readBack(t *testing.T, place string) (hcl string, read func() string) {
	t.Helper()
	file := filepath.Join(lab.Dir(t), "token")
	return fmt.Sprintf(`
ephemeral "tokenjoin_bootstrap_token" "it" {
  %s
  accessor = tokenjoin_bootstrap.it.accessor
}
resource "terraform_data" "user" {
  provisioner "local-exec" {
    command     = "printenv TOKEN >%s"
    environment = { TOKEN = ephemeral.tokenjoin_bootstrap_token.it.token }
  }
}`, place, file), func() string { return strings.TrimSpace(lab.ReadFile(t, file)) }
}

const bootstrapOf = `
resource "tokenjoin_bootstrap" "it" {
  kind = %q
  %s
}
output "accessor" { value = tokenjoin_bootstrap.it.accessor }
%s`

func TestBootstrapGivesTheSameTokenFromAnEmptyFolder(t *testing.T) {
	t.Parallel()
	vault := lab.StartVault(t, lab.VaultOptions{})
	for _, kind := range []string{"consul", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			c := startFresh(t, kind)
			var tokens []string
			for _, folder := range []string{"first", "second"} {
				f := lab.NewTofu(t, append(vault.Env(), c.env...)...)
				place := fmt.Sprintf("vault_path = %q", "secret/"+kind)
				user, read := readBack(t, place)
				f.Write(t, bootstrapOf, kind, place, user)
				f.Trace()
				f.Plan(t, "-out=plan").Expect(t, hasChanges)
				if reply := vault.CallAs(t, vault.Root, http.MethodGet, "secret/data/"+kind, nil); folder == "first" &&
					reply.Status != http.StatusNotFound {
					t.Fatalf("a plan wrote to Vault: HTTP %d", reply.Status)
				}
				f.Apply(t, "plan").Expect(t, 0)
				token, accessor := read(), f.Output(t, "accessor")
				f.Plan(t, "-out=replan").Expect(t, noChanges)
				if folder == "first" {
					f.Destroy(t).Expect(t, 0)
				}
				c.wantManages(t, token, accessor)
				wantFound(t, f, accessor, "replan/tfstate")
				wantHidden(t, f, token, vault.Root)
				tokens = append(tokens, token)
			}
			if tokens[0] != tokens[1] {
				t.Error("the second folder got another token")
			}
		})
	}
}

func TestBootstrapWithASuppliedSecret(t *testing.T) {
	t.Parallel()
	c, token, keys := startFresh(t, "nomad"), secret.NewUUID().Reveal(), lab.Dir(t)
	f := lab.NewTofu(t, append(c.env, "TF_VAR_secret="+token)...)
	const variable = "variable \"secret\" {\n ephemeral = true\n sensitive = true\n}"
	f.Write(t, bootstrapOf, "nomad", "secret_wo = var.secret", variable)
	f.Trace()
	f.Plan(t, "-out=plan").Expect(t, hasChanges)
	f.Apply(t, "plan").Expect(t, 0)
	c.wantManages(t, token, f.Output(t, "accessor"))

	// The same secret is then moved into a store.
	identity, err := age.GenerateX25519Identity()
	lab.Must(t, err)
	place := fmt.Sprintf("age_file = %q\nage_identity_file = %q", filepath.Join(keys, "nomad.age"),
		lab.WriteFile(t, filepath.Join(keys, "key"), identity.String()))
	user, read := readBack(t, place)
	f.Write(t, bootstrapOf, "nomad", place+"\nsecret_wo = var.secret", variable+user)
	f.Apply(t).Expect(t, 0)
	if read() != token {
		t.Error("the age file holds another token")
	}
	wantHidden(t, f, token, identity.String())

	other := lab.NewTofu(t, c.env...)
	other.Write(t, bootstrapOf, "nomad", `secret_file = "other.token"`, "")
	wantSaid(t, other.Apply(t).
		Expect(t, 1), "bootstrapped with another secret", "Next: use that secret, or reset", "acl-bootstrap-reset")
}

func TestBootstrapFollowsTheCluster(t *testing.T) {
	t.Parallel()
	file := filepath.Join(lab.Dir(t), "consul.token")
	first := startFreshConsul(t)
	f := lab.NewTofu(t, first.Env()...)
	f.Write(t, bootstrapOf, "consul", fmt.Sprintf("secret_file = %q\ntimeout = var.timeout", file),
		`variable "timeout" { default = "1m" }`)
	f.Apply(t).Expect(t, 0)
	wantSaid(t, f.Apply(t, "-var=timeout=2s").Expect(t, 0), "1 changed") // which the next refresh goes by
	token := strings.TrimSpace(lab.ReadFile(t, file))

	first.Servers[0].Stop()
	wantSaid(t, f.Plan(t, "-var=timeout=2s").Expect(t, noChanges), "taken to be unchanged")

	rebuilt := startFresh(t, "consul")
	f.Env = rebuilt.env
	wantSaid(t, f.Apply(t).Expect(t, 0), "1 added")
	rebuilt.wantManages(t, token, f.Output(t, "accessor"))

	lab.Must(t, os.Remove(file))
	wantSaid(t, f.Plan(t).Expect(t, noChanges), "holds no secret", "put the secret back")
}
