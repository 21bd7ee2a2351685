//go:build lab

package operator_test

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// aclCluster is a Consul or Nomad cluster that nobody has bootstrapped.
type aclCluster struct {
	kind        string
	envs        [][]string // one for each server
	stop, start func(server int)
	leaderDir   func(*testing.T) string
	call        func(t *testing.T, token, method, path string) (status int, body string)
	cli         func(t *testing.T, token string) *exec.Cmd // lists the tokens
	front       func(*testing.T, func(http.ResponseWriter, *http.Request) bool) (env string)
	resetFile   string
	used        bool
}

func startACLCluster(t *testing.T, kind string, servers int, acls bool) *aclCluster {
	t.Helper()
	if kind == "nomad" {
		n := lab.StartNomad(t, lab.NomadOptions{Servers: servers, NoBootstrap: true, NoACLs: !acls})
		c := &aclCluster{
			kind: kind, resetFile: "server/acl-bootstrap-reset",
			stop: func(i int) { n.Servers[i].Stop() }, start: func(i int) { n.Servers[i].Start(t) },
			leaderDir: func(t *testing.T) string { return n.Leader(t).DataDir },
			call: func(t *testing.T, token, method, path string) (int, string) {
				reply := n.CallAs(t, token, method, path, nil)
				return reply.Status, reply.Body
			},
			cli: func(t *testing.T, token string) *exec.Cmd {
				return lab.NomadCommand(t, append(n.Env(), "NOMAD_TOKEN="+token), "acl", "token", "list")
			},
			front: func(t *testing.T, f func(http.ResponseWriter, *http.Request) bool) string {
				return "NOMAD_ADDR=https://" + n.Front(t, f)
			},
		}
		for _, s := range n.Servers {
			c.envs = append(c.envs,
				append(n.Env(), "NOMAD_ADDR=https://"+s.HTTPS(), "NOMAD_TLS_SERVER_NAME="+lab.NomadServerName))
		}
		return c
	}
	config := map[string]any{"acl": map[string]any{"enabled": acls, "default_policy": "deny"}}
	k := lab.StartConsul(t, lab.ConsulOptions{Servers: servers, NoACLs: true, Config: config})
	c := &aclCluster{
		kind: kind, resetFile: "acl-bootstrap-reset",
		stop: func(i int) { k.Servers[i].Stop() }, start: func(i int) { k.Servers[i].Start(t) },
		leaderDir: func(t *testing.T) string { return k.Leader(t).DataDir() },
		call: func(t *testing.T, token, method, path string) (int, string) {
			reply := k.CallAs(t, token, method, path, nil)
			return reply.Status, reply.Body
		},
		cli: func(t *testing.T, token string) *exec.Cmd {
			return lab.ConsulCommand(t, append(k.Env(), "CONSUL_HTTP_TOKEN="+token), "acl", "token", "list")
		},
		front: func(t *testing.T, f func(http.ResponseWriter, *http.Request) bool) string {
			return "CONSUL_HTTP_ADDR=https://" + k.Front(t, f)
		},
	}
	for _, s := range k.Servers {
		c.envs = append(c.envs, append(k.Env(), "CONSUL_HTTP_ADDR=https://"+s.HTTPS()))
	}
	return c
}

// arm lets the cluster be bootstrapped once more. The last bootstrap must have taken place.
func (c *aclCluster) arm(t *testing.T) {
	t.Helper()
	if !c.used {
		c.used = true
		return
	}
	_, body := c.call(t, "", http.MethodPut, "/v1/acl/bootstrap")
	index := regexp.MustCompile(`reset index: (\d+)`).FindStringSubmatch(body)
	if index == nil {
		t.Fatalf("the cluster was not bootstrapped: %s", body)
	}
	lab.WriteFile(t, filepath.Join(c.leaderDir(t), c.resetFile), index[1])
}

// followReset runs the command in a hint.
func (c *aclCluster) followReset(t *testing.T, result lab.Result) {
	t.Helper()
	e2e.WantFailure(t, result, e2e.ExitRefused, "bootstrapped with another secret", "on the leader")
	command := regexp.MustCompile("`(echo [0-9]+ >.*?)`").FindStringSubmatch(result.Stderr)
	if command == nil {
		t.Fatalf("no reset procedure from %v", result)
	}
	lab.Exec(t, exec.Command("sh", "-c", strings.ReplaceAll(command[1], "DATA_DIR", c.leaderDir(t)))).Expect(t, 0)
}

// wantNewest checks that token has the accessor, may manage ACLs, and is the only one made after the index.
// It returns the index to give next time.
func (c *aclCluster) wantNewest(t *testing.T, token, accessor string, after int) int {
	t.Helper()
	type listed struct {
		AccessorID  string
		CreateIndex int
	}
	var self listed
	var all []listed
	for path, into := range map[string]any{"/v1/acl/token/self": &self, "/v1/acl/tokens": &all} {
		if status, body := c.call(t, token, http.MethodGet, path); status != http.StatusOK ||
			json.Unmarshal([]byte(body), into) != nil {
			t.Fatalf("the stored token does not work: %s gave HTTP %d: %s", path, status, body)
		}
	}
	const anonymous = "00000000-0000-0000-0000-000000000002"
	all = slices.DeleteFunc(all, func(l listed) bool { return l.CreateIndex <= after || l.AccessorID == anonymous })
	if self.AccessorID != accessor || !slices.Equal(all, []listed{self}) {
		t.Fatalf("want the one new token %s, which is stored as %v; the server has %v", accessor, self, all)
	}
	return self.CreateIndex
}

// indexBefore is for a cluster that has other new tokens for good reason.
func (c *aclCluster) indexBefore(t *testing.T, token string) int {
	t.Helper()
	var self struct{ CreateIndex int }
	if _, body := c.call(t, token, http.MethodGet, "/v1/acl/token/self"); json.Unmarshal([]byte(body), &self) != nil {
		t.Fatalf("the stored token does not work: %s", body)
	}
	return self.CreateIndex - 1
}

// The places where a secret can be kept.
const (
	inFile      = "file"
	inStdin     = "stdin"
	inVault     = "vault"
	inAge       = "age"
	inSealedAge = "age-recipient"
)

var everyKeeping = []string{inFile, inStdin, inVault, inAge, inSealedAge}

// keeping is one such place, which several machines can reach.
type keeping struct {
	kind, dir, path string
	vault           *lab.Vault
	supplied        string
	// Every age file must stay readable by both. Only the first is ever given to tokenjoin.
	identity, colleague *age.X25519Identity
	identityFile        string
}

func newKeeping(t *testing.T, kind string, vault *lab.Vault, supply bool) *keeping {
	t.Helper()
	k := &keeping{kind: kind, dir: lab.Dir(t), vault: vault}
	k.path = filepath.Join(k.dir, "token")
	if supply || kind == inStdin {
		k.supplied = secret.NewUUID().Reveal()
	}
	switch kind {
	case inFile:
		if supply {
			lab.WriteFile(t, k.path, k.supplied+"\r\n")
		}
	case inVault:
		k.path = lab.UniqueName("cluster")
	case inAge, inSealedAge:
		var first, second error
		k.identity, first = age.GenerateX25519Identity()
		k.colleague, second = age.GenerateX25519Identity()
		lab.Must(t, cmp.Or(first, second))
		k.identityFile = lab.WriteFile(t, filepath.Join(lab.Dir(t), "key"), k.identity.String()+"\n")
	}
	return k
}

// command returns a bootstrap on an empty machine, whose folder is the command's Dir.
func (k *keeping) command(t *testing.T, c *aclCluster, server int, flags ...string) *exec.Cmd {
	t.Helper()
	m := lab.NewMachine(t)
	m.Env = append(slices.Clone(c.envs[server]), "TMPDIR="+m.Dir)
	args := append([]string{"bootstrap", c.kind, "--json"}, flags...)
	switch k.kind {
	case inFile:
		return m.Command(append(args, "--secret-file", k.path)...)
	case inVault:
		m.Env, args = append(m.Env, k.vault.Env()...), append(args, "--vault-path", "secret/"+k.path)
	case inAge:
		args = append(args, "--age-file", k.path, "--age-identity", k.identityFile, "--age-recipient",
			k.colleague.Recipient().String())
	case inSealedAge:
		args = append(args, "--age-file", k.path, "--age-recipient", k.identity.Recipient().
			String(), "--age-recipient", k.colleague.Recipient().String())
	}
	if k.supplied == "" {
		return m.Command(args...)
	}
	cmd := m.Command(append(args, "--secret-file", "-")...)
	in, err := os.Open(lab.WriteFile(t, filepath.Join(lab.Dir(t), "stdin"), k.supplied+"\n"))
	lab.Must(t, err)
	t.Cleanup(func() { _ = in.Close() })
	cmd.Stdin = in
	return cmd
}

// verify runs from an empty machine that can read the store. It knows of no recipient but itself.
func (k *keeping) verify(t *testing.T, c *aclCluster, flags ...string) lab.Result {
	t.Helper()
	if k.identity == nil {
		return lab.Exec(t, k.command(t, c, 0, flags...))
	}
	m := lab.NewMachine(t)
	m.Env = c.envs[0]
	return lab.Exec(t, m.Command(append([]string{"bootstrap", c.kind, "--json", "--age-file", k.path, "--age-identity",
		k.identityFile}, flags...)...))
}

// token reads the store without tokenjoin, and checks that it holds nothing else.
func (k *keeping) token(t *testing.T) (token string) {
	t.Helper()
	if spares, _ := filepath.Glob(filepath.Join(k.dir, "*spare*")); len(spares) > 0 {
		t.Fatalf("left behind: %v", spares)
	}
	switch k.kind {
	case inStdin:
		token = k.supplied
	case inFile:
		token = lab.ReadFile(t, k.path)
	case inVault:
		var kv struct {
			Data struct{ Data map[string]string }
		}
		k.vault.Call(t, http.MethodGet, "secret/data/"+k.path, nil, &kv) // spares, a list, would not decode
		token = kv.Data.Data["token"]
	default:
		token = decryptFile(t, k.path, k.colleague)
	}
	if token = strings.TrimSpace(token); k.supplied != "" && token != k.supplied {
		t.Fatalf("the store holds %s, not the supplied %s", token, k.supplied)
	}
	return token
}

func decryptFile(t *testing.T, path string, identity age.Identity) string {
	t.Helper()
	r, err := age.Decrypt(armor.NewReader(strings.NewReader(lab.ReadFile(t, path))), identity)
	lab.Must(t, err)
	plain, err := io.ReadAll(r)
	lab.Must(t, err)
	return strings.TrimSpace(string(plain))
}

type bootstrapReport struct {
	Kind, Accessor, Store string
	Changed, Verified     bool
}

var uuidPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// bootstrapped checks that a run succeeded, and printed nothing in the shape of a secret but its accessor.
func bootstrapped(t *testing.T, result lab.Result) (r bootstrapReport) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(result.Expect(t, 0).Stdout), &r))
	if uuidPattern.MatchString(strings.Replace(result.Stdout, r.Accessor, "", 1) + result.Stderr) {
		t.Fatalf("a secret in %v", result)
	}
	return r
}

// wantNoCopy looks for any secret, the server's first answer included, on the machine and in an encrypted store.
func (k *keeping) wantNoCopy(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	for path, file := range e2e.Tree(t, cmd.Dir, k.dir) {
		if uuidPattern.MatchString(file.Content) &&
			(k.kind != inFile || file.Mode != 0o600 || filepath.Dir(path) != k.dir) {
			t.Fatalf("%s holds a readable secret", path)
		}
	}
}
