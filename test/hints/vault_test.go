//go:build lab

package hints_test

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const fromTokenCreate = "creation_path: auth/token/create"

var vaultCures = []cure{
	{2, "a wrapped secret id needs vault.role_id", func(s *scene) {
		v, mount := s.vault(), lab.UniqueName("approle")
		role := "auth/" + mount + "/role/web"
		v.Call(s, http.MethodPost, "sys/auth/"+mount, map[string]string{"type": "approle"}, nil)
		v.Call(s, http.MethodPost, role, map[string]string{"token_policies": "web", "role_id": "web-role"}, nil)
		s.give(v.Wrap(s, http.MethodPost, role+"/secret-id", nil))
		s.configureVault("creation_path: " + role + "/secret-id")
		s.fails()
		s.configureVault("creation_path: " + role + "/secret-id, role_id: web-role")
		s.cured()
	}},
	{2, "a bare wrapping token needs vault.creation_path", func(s *scene) {
		s.giveWrappedToken()
		s.fails()
		s.configureVault(fromTokenCreate)
		s.cured()
	}},
	{3, "this instance has no IAM role", func(s *scene) {
		role := lab.NewAWSRole()
		metadata := lab.StartMetadata(s, role.EC2(), lab.FreeAddress())
		metadata.Intercept(func(w http.ResponseWriter, r *http.Request) (absent bool) {
			if absent = strings.Contains(r.URL.Path, "/iam/"); absent {
				http.NotFound(w, r)
			}
			return absent
		})
		mount := s.vault().NewAWSLogin(s, role, "us-east-1", "", "web")
		s.configureVault("aws: {role: web, mount: " + mount + ", metadata: 'http://" + metadata.Address + "'}")
		s.fails()
		metadata.Intercept(nil)
		s.cured()
	}},
	{4, "has expired", func(s *scene) {
		s.give(s.vault().Mint(s, "--policy", "web", "--ttl", "1s"))
		lab.Eventually(s, func() error {
			if !s.says(s.Check(s).Stderr) {
				return errors.New("the ticket has not expired")
			}
			return nil
		})
		s.fails()
		s.mintAsHinted(s.vault().Tokenjoin, "--policy", "web", "--ttl", "10m")
		s.cured()
	}},
	{4, "was already unwrapped by someone else", func(s *scene) {
		thief := lab.NewMachine(s)
		s.give(s.anyToken())
		thief.GiveToken(s, s.token)
		thief.Join(s).Expect(s, 0)
		s.fails()
		s.mintAsHinted(s.vault().Tokenjoin, "--policy", "web")
		s.cured()
	}},
	{4, "was not made by the expected request", func(s *scene) {
		s.giveWrappedToken()
		s.configureVault(fromTokenCreate + "-orphan")
		s.fails()
		s.configureVault(fromTokenCreate)
		s.cured()
	}},
	{4, "is spent and its answer is lost", func(s *scene) {
		v, body := s.vault(), map[string]string{"token": s.giveWrappedToken()}
		live := func() bool { return v.CallAs(s, "", http.MethodPost, "sys/wrapping/lookup", body).Status == 200 }
		proxy := lab.NewProxy(s, lab.FreeAddress(), v.Address())
		proxy.DropWhen(func(now lab.Moment) bool { return now == lab.BeforeReply && !live() })
		s.configure("addresses: [%q], vault: {ca_file: %s, %s}", proxy.Address, v.CAFile, fromTokenCreate)
		s.join().Expect(s, 75)
		proxy.DropWhen(nil)
		s.fails()
		s.configure("")
		s.mintAsHinted(v.Tokenjoin, "--policy", "web")
		s.cured()
	}},
	{4, "the login was refused", func(s *scene) {
		signer := lab.NewSigner(s)
		mount := s.vault().NewJWTLogin(s, signer, "other", "web")
		s.configureVault("jwt: {role: web, mount: " + mount + "}")
		s.give(signer.JWT(s, "web-1", time.Hour))
		s.fails()
		s.vault().Call(s, http.MethodPost, "auth/"+mount+"/role/web",
			map[string]string{"role_type": "jwt", "bound_subject": "web-1"}, nil)
		s.cured()
	}},
	{4, "there is no secret at …", func(s *scene) {
		name := lab.UniqueName("app")
		s.give(s.vault().Mint(s, "--policy", s.vault().NewPolicy(s, "secret/data/"+name)))
		s.configure("vault: {read: {app: secret/%s}}", name)
		s.fails()
		s.vault().Put(s, name, map[string]any{"key": "value"})
		s.cured()
	}},
	{4, "cannot read …", func(s *scene) {
		name, policy := lab.UniqueName("app"), s.vault().NewPolicy(s, "secret/data/other")
		s.vault().Put(s, name, map[string]any{"key": "value"})
		s.give(s.vault().Mint(s, "--policy", policy))
		s.configure("vault: {read: {app: secret/%s}}", name)
		s.fails()
		rule := `path "` + s.fromHint(`add read on "(.+?)"`) + `" {capabilities = ["read"]}`
		s.vault().Call(s, http.MethodPut, "sys/policies/acl/"+policy, map[string]string{"policy": rule}, nil)
		s.cured()
	}},
	{4, "wrong namespace", func(s *scene) {
		s.giveWrappedToken()
		s.configureVault(fromTokenCreate + ", namespace: team")
		s.fails()
		s.configureVault(fromTokenCreate)
		s.cured()
	}},
	{75, "the Vault server is sealed", func(s *scene) {
		v := lab.StartVault(s, lab.VaultOptions{})
		s.give(v.Mint(s, "--policy", "web"))
		v.Seal(s)
		s.fails()
		args := strings.Fields(s.hinted("vault operator"))[1:]
		s.output(lab.VaultCommand(s, v.Env(), append(args, v.UnsealKey())...))
		s.cured()
	}},
	{75, "is a standby that cannot pass requests on", func(s *scene) {
		v := lab.StartVault(s, lab.VaultOptions{Servers: 2})
		s.give(v.Mint(s, "--policy", "web", "--address", v.Servers[1].Address))
		v.Servers[0].Stop()
		s.fails()
		v.Rejoin(s, v.Servers[0])
		s.cured()
	}},
}

// giveWrappedToken gives a bare wrapping token.
func (s *scene) giveWrappedToken() string {
	s.give(s.vault().Wrap(s, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{"web"}}))
	return s.token
}

// configureVault is for a token that does not say where Vault is.
func (s *scene) configureVault(options string) {
	s.configure("addresses: [%q], vault: {ca_file: %s, %s}", s.vault().Address(), s.vault().CAFile, options)
}
