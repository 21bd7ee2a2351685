package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestVaultAWSLogin(t *testing.T) {
	t.Parallel()
	v, role := sharedVault(t), lab.NewAWSRole()
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	global := v.NewAWSLogin(t, role, "us-east-1", "vault.example.com", policy)
	instance := func(cloud lab.Cloud, options string) *lab.Machine {
		m, metadata := lab.NewMachine(t), lab.StartMetadata(t, cloud, lab.FreeAddress())
		m.GiveConfig(t, v.direct("aws: {role: web, metadata: 'http://"+metadata.Address+"', "+options+"}"))
		return m
	}
	usual := "server_id: vault.example.com, mount: " + global

	t.Run("the stand-in takes the signature of Amazon's SDK", func(t *testing.T) {
		env := append(v.Env(), "AWS_ACCESS_KEY_ID="+role.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+role.SecretAccessKey, "AWS_SESSION_TOKEN="+role.Token)
		lab.Exec(t, lab.VaultCommand(t, env, "login", "-no-store", "-method=aws", "-path="+global, "role=web", "header_value=vault.example.com")).Expect(t, 0)
	})
	t.Run("with a clock that is a day out", func(t *testing.T) {
		m := instance(role.EC2(), usual)
		run := lab.Trace{Skew: 24 * time.Hour}.Run(t, m.JoinCommand())
		run.Expect(t, 0)
		attempt{Machine: m, ticket: vaultTicket{v, role.SecretAccessKey, role.Token}}.wantNoSecret(t, run.Result)
		wantCLIReads(t, m, path, "key", "value")
		if again := (lab.Trace{}).Run(t, m.JoinCommand()); again.Exit != 0 || again.Count("connect") != 0 {
			t.Errorf("want no connection from %v", again.Result)
		}
	})
	t.Run("in a region", func(t *testing.T) {
		m := instance(role.EC2(), "region: eu-west-1, mount: "+v.NewAWSLogin(t, role, "eu-west-1", "", policy))
		m.Join(t).Expect(t, 0)
		m.Status(t, "--verify").Expect(t, 0)
	})
	t.Run("refusals", func(t *testing.T) {
		wrongKey := role
		wrongKey.SecretAccessKey += "x"
		wantFailure(t, instance(wrongKey.EC2(), usual).Join(t), exitRefused, "SignatureDoesNotMatch")
		wantFailure(t, instance(role.EC2(), usual+", region: eu-west-1").Join(t), exitRefused, "vault.aws.region")
		wantFailure(t, instance(role.EC2(), "mount: "+global).Join(t), exitRefused, "vault.aws.server_id")
		wantFailure(t, instance(lab.EC2, usual).Join(t, briefly), exitNoToken, "IAM role", "instance profile")
	})
}

// withJWT returns a machine that logs in with a JWT from its platform, and that JWT's file.
func (v vaultCluster) withJWT(t *testing.T, policy, options string, files string) (*lab.Machine, string) {
	m, signer := lab.NewMachine(t), lab.NewSigner(t)
	jwt := lab.WriteFile(t, filepath.Join(m.Dir, "identity.jwt"), signer.JWT(t, "web-1", time.Hour)+"\n")
	m.GiveConfig(t, fmt.Sprintf("joins: {default: {addresses: ['%s'], vault: {ca_file: %s, jwt: {role: web, mount: %s, file: %s}, %s}, files: [%s]}}",
		v.Address(), v.CAFile, v.NewJWTLogin(t, signer, "web-1", policy), jwt, options, files))
	return m, jwt
}

func TestVaultJWTLogin(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})

	t.Run("the platform's file stays", func(t *testing.T) {
		m, file := v.withJWT(t, policy, "", "")
		good := lab.ReadFile(t, file)
		lab.Must(t, os.Remove(file))
		wantFailure(t, m.Join(t, briefly), exitNoToken, file)
		lab.WriteFile(t, file, lab.NewSigner(t).JWT(t, "web-1", time.Hour))
		wantFailure(t, m.Join(t), exitRefused, "login was refused", "signature")

		lab.WriteFile(t, file, good)
		m.Join(t).Expect(t, 0)
		wantCLIReads(t, m, path, "key", "value")
		if lab.ReadFile(t, file) != good {
			t.Error("the JWT was erased")
		}
	})
	t.Run("a JWT that is the token is erased", func(t *testing.T) {
		signer := lab.NewSigner(t)
		config := v.direct("jwt: {role: web, mount: " + v.NewJWTLogin(t, signer, "web-1", policy) + "}")
		for jwt, exit := range map[string]int{
			signer.JWT(t, "web-1", time.Hour): 0, signer.JWT(t, "web-1", -time.Hour): exitRefused, signer.JWT(t, "other", time.Hour): exitRefused,
		} {
			a := vaultTicket{v, jwt, jwt}.given(t, config)
			result := a.Join(t).Expect(t, exit)
			if a.wantNoSecret(t, result); a.present() != (exit != 0) {
				t.Errorf("token present: %v, after %v", a.present(), result)
			}
		}
	})
}

func TestVaultYieldsConsulAndNomadTokens(t *testing.T) {
	t.Parallel()
	type object = map[string]any
	v, consul, nomad := sharedVault(t), sharedConsul(t), lab.StartNomad(t, lab.NomadOptions{})
	node, deploy := lab.UniqueName("node"), nomad.NewPolicy(t, `namespace "default" { policy = "read" }`)
	consulMount, nomadMount := lab.UniqueName("consul"), lab.UniqueName("nomad")

	// Consul's certificate names no address, and Vault cannot be told which name to expect.
	agent := consul.newTicket(t).given(t)
	agent.wantJoined(t, agent.Join(t))
	local := consul.NewAgent(t, agent.Out)
	local.Start(t)
	lab.Eventually(t, local.Reaches)
	v.Call(t, http.MethodPost, "sys/mounts/"+consulMount, object{"type": "consul"}, nil)
	v.Call(t, http.MethodPost, consulMount+"/config/access", object{"address": local.HTTP, "token": consul.Management}, nil)
	v.Call(t, http.MethodPost, consulMount+"/roles/web", object{"node_identities": []string{node + ":" + lab.ConsulDatacenter}}, nil)

	v.Call(t, http.MethodPost, "sys/mounts/"+nomadMount, object{"type": "nomad"}, nil)
	v.Call(t, http.MethodPost, nomadMount+"/config/access", object{
		"address": "https://" + nomad.Servers[0].HTTPS(), "token": nomad.Management, "ca_cert": lab.ReadFile(t, nomad.CAFile),
	}, nil)
	v.Call(t, http.MethodPost, nomadMount+"/role/web", object{"policies": deploy}, nil)

	file := filepath.Join(lab.Dir(t), "tokens.json")
	m, _ := v.withJWT(t, v.NewPolicy(t, consulMount+"/creds/web", nomadMount+"/creds/web"),
		"read: {consul: "+consulMount+"/creds/web, nomad: "+nomadMount+"/creds/web}",
		"{path: "+file+", format: json, values: {consul: '{{.secrets.consul.token}}', nomad: '{{.secrets.nomad.typo}}'}}")
	config := m.Flags[1]
	wantFailure(t, m.Join(t), exitLocal, "typo")
	lab.WriteFile(t, config, strings.Replace(lab.ReadFile(t, config), "typo", "secret_id", 1))
	m.Join(t).Expect(t, 0)
	lab.Must(t, os.Remove(file))
	m.Join(t).Expect(t, 0)

	tokens := readJSON[map[string]string](t, file)
	consul.wantNodeToken(t, tokens["consul"], node)
	if n := len(consul.AgentTokens(t, node)); n != 1 {
		t.Errorf("three runs made %d Consul tokens", n)
	}
	var self lab.NomadToken
	reply := nomad.CallAs(t, tokens["nomad"], http.MethodGet, "/v1/acl/token/self", nil)
	if json.Unmarshal([]byte(reply.Body), &self) != nil || len(self.Policies) != 1 || self.Policies[0] != deploy {
		t.Errorf("Nomad does not know the token by its policy: HTTP %d", reply.Status)
	}
}
