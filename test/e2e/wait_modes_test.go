package e2e_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/target/consul"
	"github.com/tokenjoin/tokenjoin/internal/target/nomad"
	"github.com/tokenjoin/tokenjoin/internal/target/vault"
	ticketformat "github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A ticketMode is one way to mint, for one new machine.
type ticketMode struct {
	kind  string
	flags []string
	// env reaches the server as the operator, whose token is in the variable named by tokenVariable.
	env           []string
	tokenVariable string
	// join spends a ticket, and fails unless the machine ends up with working credentials.
	join func(t *testing.T, line string)
	// made names what the server holds for this machine. It is nil for a signed ticket, which leaves nothing
	// there and cannot be cancelled.
	made func(t *testing.T) []string
}

// ticketServers starts each server when it is first wanted.
type ticketServers struct {
	consul func(*testing.T) consulCluster
	vault  func(*testing.T) vaultCluster
	nomad  func(*testing.T) nomadCluster
}

var sharedTicketServers = ticketServers{sharedConsul, sharedVault, sharedNomadCluster}

func startedOnce[S any](start func(lab.T) S) func(*testing.T) S {
	var once sync.Once
	var server S
	return func(t *testing.T) S {
		once.Do(func() { server = start(lasting{t}) })
		return server
	}
}

// otherTicketServers have the same datacenter and region as the shared ones. They are for tests that sweep, or
// count all that a server holds, and so are not parallel.
var otherTicketServers = ticketServers{
	startedOnce(func(t lab.T) consulCluster { return startConsul(t, 1) }),
	startedOnce(func(t lab.T) vaultCluster { return vaultCluster{lab.StartVault(t, lab.VaultOptions{})} }),
	startedOnce(func(t lab.T) nomadCluster {
		return startNomadCluster(t, lab.NomadOptions{Extra: `acl { token_min_expiration_ttl = "1s" }`})
	}),
}

var ticketModes = []struct {
	name string
	make func(ticketServers, *testing.T) ticketMode
}{
	{"consul ticket", ticketServers.consulTicket},
	{"consul auto_config", ticketServers.consulIntro},
	{"vault token", ticketServers.vaultToken},
	{"vault approle", ticketServers.vaultAppRole},
	{"vault kv", ticketServers.vaultData},
	{"nomad token", ticketServers.nomadToken},
	{"nomad client", ticketServers.nomadClient},
}

func inEachMode(t *testing.T, test func(*testing.T, ticketMode)) {
	t.Parallel()
	for _, mode := range ticketModes {
		t.Run(mode.name, func(t *testing.T) {
			t.Parallel()
			test(t, mode.make(sharedTicketServers, t))
		})
	}
}

func joinAndVerify(t *testing.T, line string) {
	t.Helper()
	m, _ := machineHolding(t, line)
	m.Join(t).Expect(t, 0)
	m.Status(t, "--verify").Expect(t, 0)
}

func (s ticketServers) consulTicket(t *testing.T) ticketMode {
	c, node := s.consul(t), lab.UniqueName("node")
	flags := []string{"--node", node, "--gossip-key-file", c.GossipKeyFile}
	return ticketMode{"consul", flags, c.Env(), "CONSUL_HTTP_TOKEN", joinAndVerify, func(t *testing.T) []string {
		made := c.Keys(t, "tokenjoin/records/"+node+"/")
		for _, token := range c.Tokens(t, func(token lab.ConsulToken) bool { return strings.HasSuffix(token.Description, " "+node) }) {
			made = append(made, token.Description)
		}
		return made
	}}
}

func (s ticketServers) consulIntro(t *testing.T) ticketMode {
	c := s.consul(t)
	m := c.newAutoConfigured(t)
	flags := []string{"--auto-config", "--signing-key", c.signer.KeyFile, "--node", m.node}
	return ticketMode{"consul", flags, c.Env(), "CONSUL_HTTP_TOKEN", func(t *testing.T, line string) {
		m.GiveToken(t, line)
		m.join(t).Expect(t, 0)
		m.agent.AwaitMember(t, m.node)
	}, nil}
}

func (v vaultCluster) mode(flags []string, made func(*testing.T) []string) ticketMode {
	return ticketMode{"vault", flags, v.Env(), "VAULT_TOKEN", joinAndVerify, made}
}

func (v vaultCluster) list(t *testing.T, path string) []string {
	if v.CallAs(t, v.Root, "LIST", path, nil).Status == http.StatusNotFound {
		return nil
	}
	var list struct{ Data struct{ Keys []string } }
	v.Call(t, "LIST", path, nil, &list)
	return list.Data.Keys
}

func (s ticketServers) vaultToken(t *testing.T) ticketMode {
	v := s.vault(t)
	policy := v.NewPolicy(t, "secret/data/none")
	return v.mode([]string{"--policy", policy}, func(t *testing.T) []string {
		return slices.DeleteFunc(v.list(t, "auth/token/accessors"), func(accessor string) bool {
			token := v.CallAs(t, v.Root, http.MethodPost, "auth/token/lookup-accessor", map[string]string{"accessor": accessor})
			return !strings.Contains(token.Body, `"`+policy+`"`)
		})
	})
}

func (s ticketServers) vaultAppRole(t *testing.T) ticketMode {
	v := s.vault(t)
	mount := v.newAppRole(t, "default")
	return v.mode([]string{"--approle", "web", "--mount", mount}, func(t *testing.T) []string { return v.list(t, "auth/"+mount+"/role/web/secret-id") })
}

func (s ticketServers) vaultData(t *testing.T) ticketMode {
	v := s.vault(t)
	path, _ := v.newSecret(t, map[string]any{"password": wrappedPassword})
	return v.mode([]string{"--kv", path}, func(t *testing.T) []string {
		return v.list(t, "sys/leases/lookup/"+strings.Replace(path, "/", "/data/", 1)) // the wrapping token's own
	})
}

const wrappedPassword = "correct-horse-in-a-wrapper"

func (s ticketServers) nomadToken(t *testing.T) ticketMode {
	n, name := s.nomad(t), lab.UniqueName("runner")
	return ticketMode{"nomad", []string{"--policy", n.policy, "--name", name}, n.Env(), "NOMAD_TOKEN", joinAndVerify, func(t *testing.T) (made []string) {
		for _, token := range n.Tokens(t, "tokenjoin "+name) {
			made = append(made, token.AccessorID)
		}
		return made
	}}
}

func (s ticketServers) nomadClient(t *testing.T) ticketMode {
	n := s.nomad(t)
	w := n.newWorker(t, "")
	return ticketMode{"nomad", []string{"--node", w.node}, n.Env(), "NOMAD_TOKEN", func(t *testing.T, line string) { w.joinWith(t, line) }, nil}
}

// with returns the same mode with more variables, which outrank the others.
func (m ticketMode) with(env ...string) ticketMode {
	m.env = slices.Concat(m.env, env)
	return m
}

func (m ticketMode) getenv(name string) (value string) {
	for _, pair := range m.env {
		if rest, ok := strings.CutPrefix(pair, name+"="); ok {
			value = rest
		}
	}
	return value
}

func (m ticketMode) command(args ...string) *exec.Cmd {
	cmd := exec.Command(lab.Binary(), args...)
	cmd.Env = m.env
	return cmd
}

func (m ticketMode) mintCommand(flags ...string) *exec.Cmd {
	return m.command(slices.Concat([]string{"mint", m.kind}, m.flags, flags)...)
}

func (m ticketMode) mint(t *testing.T, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(lab.Exec(t, m.mintCommand(flags...)).Expect(t, 0).Stdout)
}

func (m ticketMode) parse(t *testing.T, line string) *ticketformat.Ticket {
	t.Helper()
	parsed, err := ticketformat.Parse(m.kind, secret.New(line))
	lab.Must(t, err)
	return parsed
}

// track follows a ticket from its text alone, as a sweep does.
func (m ticketMode) track(t *testing.T, line string) operator.Tracker {
	t.Helper()
	var o interface {
		Track(*ticketformat.Ticket) operator.Tracker
		Close()
	}
	var err error
	switch network, log := pinned.System(), slog.New(slog.NewTextHandler(t.Output(), nil)); m.kind {
	case "consul":
		o, err = consul.NewOperator(m.getenv, network, log)
	case "vault":
		o, err = vault.NewOperator(m.getenv, network, log)
	default:
		o, err = nomad.NewOperator(m.getenv, network, log)
	}
	lab.Must(t, err)
	t.Cleanup(o.Close)
	return o.Track(m.parse(t, line))
}

// wantNoSecret looks for the ticket, the operator's token, and anything that a ticket yields.
func (m ticketMode) wantNoSecret(t *testing.T, line string, results ...lab.Result) {
	t.Helper()
	for _, result := range results {
		for _, text := range []string{ticketformat.Prefix, m.parse(t, line).Secret.Reveal(), m.getenv(m.tokenVariable), "hvs.", wrappedPassword} {
			if strings.Contains(result.Stdout+result.Stderr, text) {
				t.Errorf("a secret was printed by %v", result)
			}
		}
	}
}

// wantAtMost waits, since Vault removes a spent wrapping token in the background.
func (m ticketMode) wantAtMost(t *testing.T, objects int) {
	t.Helper()
	lab.Eventually(t, func() error {
		if left := m.made(t); len(left) > objects {
			return fmt.Errorf("the server still holds %v", left)
		}
		return nil
	})
}

// wantCancelled checks that the server holds nothing for the ticket, and that a machine gets nothing for it.
func (m ticketMode) wantCancelled(t *testing.T, line string) {
	t.Helper()
	m.wantAtMost(t, 0)
	late, _ := machineHolding(t, line)
	wantFailure(t, late.Join(t), exitRefused)
}
