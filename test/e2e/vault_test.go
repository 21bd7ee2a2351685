package e2e_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	ticketformat "github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

type vaultCluster struct{ *lab.Vault }

var theVault struct {
	sync.Mutex
	vaultCluster
}

// sharedVault is for tests that do not seal or stop it.
func sharedVault(t *testing.T) vaultCluster {
	theVault.Lock()
	defer theVault.Unlock()
	if theVault.Vault == nil {
		theVault.Vault = lab.StartVault(lasting{t}, lab.VaultOptions{})
	}
	return theVault.vaultCluster
}

// vaultTicket is a wrapping token, in a ticket or bare.
type vaultTicket struct {
	cluster        vaultCluster
	line, wrapping string
}

func (v vaultCluster) newTicket(t *testing.T, flags ...string) vaultTicket {
	t.Helper()
	line := v.Mint(t, flags...)
	parsed, err := ticketformat.Parse("vault", secret.New(line))
	lab.Must(t, err)
	return vaultTicket{v, line, parsed.Secret.Reveal()}
}

func (v vaultCluster) bare(t *testing.T, method, path string, body any) vaultTicket {
	token := v.Wrap(t, method, path, body)
	return vaultTicket{v, token, token}
}

// newSecret writes a secret, and returns its path as the CLI names it and a policy that may read it.
func (v vaultCluster) newSecret(t *testing.T, fields map[string]any) (path, policy string) {
	name := lab.UniqueName("app")
	v.Put(t, name, fields)
	return "secret/" + name, v.NewPolicy(t, "secret/data/"+name)
}

func (v vaultCluster) enableAuth(t *testing.T, kind string) (mount string) {
	mount = lab.UniqueName(kind)
	v.Call(t, http.MethodPost, "sys/auth/"+mount, map[string]string{"type": kind}, nil)
	return mount
}

// newAppRole makes the role web, whose secret ids work once.
func (v vaultCluster) newAppRole(t *testing.T, policy string) (mount string) {
	mount = v.enableAuth(t, "approle")
	v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{"token_policies": policy, "secret_id_num_uses": 1}, nil)
	return mount
}

// direct is the config of a join whose token does not say where Vault is.
func (v vaultCluster) direct(options string) string {
	return "joins: {default: {addresses: ['" + v.Address() + "'], vault: {ca_file: " + v.CAFile + ", " + options + "}}}"
}

func (k vaultTicket) text() string      { return k.line }
func (k vaultTicket) secrets() []string { return []string{k.line, k.wrapping} }

func (k vaultTicket) live(t *testing.T) bool {
	return k.cluster.CallAs(t, "", http.MethodPost, "sys/wrapping/lookup", map[string]string{"token": k.wrapping}).Status == http.StatusOK
}

// What is wrapped is made with the ticket, and counts once the ticket has given it up.
func (k vaultTicket) grants(t *testing.T) int {
	if k.live(t) {
		return 0
	}
	return 1
}

func (k vaultTicket) use(t *testing.T, out string) {
	t.Helper()
	if data := filepath.Join(out, "tokenjoin.data"); exists(data) {
		if len(readJSON[map[string]any](t, data)) == 0 {
			t.Fatalf("%s holds no field", data)
		}
		return
	}
	token := strings.TrimSpace(lab.ReadFile(t, filepath.Join(out, "tokenjoin.token")))
	reply := k.cluster.CallAs(t, token, http.MethodGet, "auth/token/lookup-self", nil)
	if reply.Status != http.StatusOK || strings.Contains(reply.Body, `"root"`) {
		t.Fatalf("the token does not work, or is root: HTTP %d", reply.Status)
	}
}

// given returns a new machine that holds the token in a file, and the config if there is one.
func (k vaultTicket) given(t *testing.T, config string) attempt {
	m := lab.NewMachine(t)
	if config != "" {
		m.GiveConfig(t, config)
	}
	return attempt{m, k, byFile(t, m, k.line)}
}

func readJSON[V any](t *testing.T, path string) (v V) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(lab.ReadFile(t, path)), &v))
	return v
}

// wantCLIReads runs the stock CLI with nothing but the machine's environment file.
func wantCLIReads(t *testing.T, m *lab.Machine, path, field, want string) {
	t.Helper()
	vault := lab.VaultCommand(t, nil, "kv", "get", "-field="+field, path)
	cmd := exec.Command("sh", append([]string{"-c", `set -a; . "$0"; exec "$@"`, filepath.Join(m.Out, "tokenjoin.env")}, vault.Args...)...)
	cmd.Env = vault.Env
	if got := lab.Exec(t, cmd).Expect(t, 0).Stdout; got != want {
		t.Errorf("the CLI read %q, want %q", got, want)
	}
}

type vaultTarget struct {
	vaultCluster
	flags []string
}

func (vaultTarget) hasWindow()        {}
func (v vaultTarget) address() string { return v.Address() }

func (v vaultTarget) mint(t *testing.T, address string) ticket {
	return v.newTicket(t, slices.Concat(v.flags, []string{"--address", address})...)
}

func TestVaultContract(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	t.Run("token", contract{vaultTarget{v, []string{"--policy", policy}}, byFile}.run)
	t.Run("kv killed at each step", contract{vaultTarget{v, []string{"--kv", path}}, byFile}.killedAtEachStep)

	// A secret id that works only once has a second window, at the login.
	mount := v.enableAuth(t, "approle")
	v.Call(t, http.MethodPost, "auth/"+mount+"/role/web", map[string]any{"token_policies": policy}, nil)
	approle := contract{vaultTarget{v, []string{"--approle", "web", "--mount", mount}}, byFile}
	t.Run("approle killed at each step", approle.killedAtEachStep)
	t.Run("approle cut at each point", approle.cutAtEachPoint)
}

func TestVaultGivesAToken(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path, policy := v.newSecret(t, map[string]any{"key": "value"})
	mount, role := v.newAppRole(t, policy), lab.UniqueName("role")+"-secret-id"
	v.Call(t, http.MethodPost, "auth/token/roles/"+role, map[string]any{"allowed_policies": policy}, nil)
	var id struct{ Data map[string]string }
	v.Call(t, http.MethodGet, "auth/"+mount+"/role/web/role-id", nil, &id)
	secretID := "auth/" + mount + "/role/web/secret-id"

	for name, a := range map[string]attempt{
		"token":      v.newTicket(t, "--policy", policy, "--token-ttl", "1h").given(t, ""),
		"token role": v.newTicket(t, "--token-role", role).given(t, ""),
		"approle":    v.newTicket(t, "--approle", "web", "--mount", mount).given(t, ""),
		"bare token": v.bare(t, http.MethodPost, "auth/token/create", map[string]any{"policies": []string{policy}}).
			given(t, v.direct("creation_path: auth/token/create")),
		"bare secret id": v.bare(t, http.MethodPost, secretID, nil).given(t, v.direct("creation_path: "+secretID+", role_id: "+id.Data["role_id"])),
	} {
		t.Run(name, func(t *testing.T) {
			a.wantJoined(t, a.Join(t))
			wantCLIReads(t, a.Machine, path, "key", "value")
			a.Status(t, "--verify").Expect(t, 0)

			token := strings.TrimSpace(lab.ReadFile(t, filepath.Join(a.Out, "tokenjoin.token")))
			lab.Must(t, os.RemoveAll(a.Out))
			restart := lab.Trace{}.Run(t, a.JoinCommand("--json"))
			a.wantJoined(t, restart.Result)
			if restart.Count("connect") != 0 || strings.Contains(restart.Stdout+restart.Stderr, token) {
				t.Errorf("a restart made a connection, or showed the token: %v", restart.Result)
			}

			v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": token}, nil)
			wantFailure(t, a.Status(t, "--verify"), exitRefused, "revoked")
		})
	}
}

func TestVaultKeepsDataFromAnAuthMount(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	path := "auth/" + v.newAppRole(t, "web") + "/role/web/role-id"
	a := v.bare(t, http.MethodGet, path, nil).given(t, v.direct("creation_path: "+path))
	a.wantJoined(t, a.Join(t))
	if got := readJSON[map[string]string](t, filepath.Join(a.Out, "tokenjoin.data")); got["role_id"] == "" {
		t.Errorf("got %v", got)
	}
}

func TestVaultGivesData(t *testing.T) {
	t.Parallel()
	v := sharedVault(t)
	want := map[string]any{"key": "value", "data": "not an envelope"}
	path, _ := v.newSecret(t, want)
	full, old := strings.Replace(path, "/", "/data/", 1), lab.UniqueName("kv")
	v.Call(t, http.MethodPost, "sys/mounts/"+old, map[string]string{"type": "kv"}, nil)
	v.Call(t, http.MethodPost, old+"/app", want, nil)

	for name, a := range map[string]attempt{
		"version 2":     v.newTicket(t, "--kv", path, "--field", "key").given(t, ""),
		"the API's way": v.newTicket(t, "--kv", full).given(t, ""),
		"version 1":     v.newTicket(t, "--kv", old+"/app").given(t, ""),
		"bare":          v.bare(t, http.MethodGet, full, nil).given(t, v.direct("creation_path: "+full)),
		"any JSON":      v.bare(t, http.MethodPost, "sys/wrapping/wrap", want).given(t, v.direct("creation_path: sys/wrapping/wrap")),
	} {
		t.Run(name, func(t *testing.T) {
			a.wantJoined(t, a.Join(t))
			if got := readJSON[map[string]any](t, filepath.Join(a.Out, "tokenjoin.data")); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			a.Status(t, "--verify").Expect(t, 0)
		})
	}
}
