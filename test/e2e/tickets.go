//go:build lab

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/operator/nomad"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	ticketformat "github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func (n NomadCluster) Sweep(t *testing.T, flags ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, n.Tokenjoin(append([]string{"sweep", "nomad", "--json"}, flags...)...))
}

func nomadReceiptPath(t *testing.T, line string) string {
	var extra struct{ ID string }
	lab.Must(t, json.Unmarshal(ParseNomadTicket(t, line).Extra, &extra))
	return "/v1/var/tickets/" + extra.ID + "?namespace=tokenjoin"
}

// Age makes a ticket's variable what it would be after ten minutes, which Nomad cannot be told to shorten.
func (n NomadCluster) Age(t *testing.T, line string) {
	var v struct{ Items map[string]string }
	path := nomadReceiptPath(t, line)
	n.Call(t, http.MethodGet, path, nil, &v)
	v.Items["expires"] = time.Now().Add(-time.Minute).Format(time.RFC3339)
	n.CallAs(t, n.Management, http.MethodDelete, path, nil)
	n.Call(t, http.MethodPut, path, v, nil)
}

func (c ConsulCluster) TokenWith(t *testing.T, rules string) string {
	policy := lab.UniqueName("operator")
	c.Call(t, http.MethodPut, "/v1/acl/policy", map[string]any{"Name": policy, "Rules": rules}, nil)
	var token struct{ SecretID string }
	c.Call(t, http.MethodPut, "/v1/acl/token",
		map[string]any{"Policies": []any{map[string]string{"Name": policy}}}, &token)
	return "CONSUL_HTTP_TOKEN=" + token.SecretID
}

// OnHost returns the same mode for an operator who also has that LXD.
func (m TicketMode) OnHost(t *testing.T, host *lab.Server) TicketMode {
	return m.With(host.AdminCommand(t).Env...)
}

func (m TicketMode) Key() string { return "user.tokenjoin." + m.Kind + ".token" }

// A TicketWait is a `mint --wait` that has delivered to an instance, and is waiting.
type TicketWait struct {
	TicketMode
	Instance *lab.Instance
	Cmd      *exec.Cmd
	run      *lab.Process
	Line     string
}

func (m TicketMode) StartWait(t *testing.T, flags ...string) TicketWait {
	t.Helper()
	host := SharedServer(t, lab.LXD)
	w := TicketWait{TicketMode: m, Instance: host.NewInstance(t)}
	w.Cmd = m.OnHost(t, host).MintCommand(append([]string{"--instance", w.Instance.Name, "--wait"}, flags...)...)
	w.run = lab.Start(t, w.Cmd)
	lab.Eventually(t, func() error {
		running := w.run.Running()
		if w.Line = w.Instance.Get(t, m.Key()); w.Line != "" && strings.Contains(w.run.Stderr(), "waiting for") {
			return nil
		} else if !running {
			t.Fatalf("did not wait: %v", w.run.Wait(t))
		}
		return errors.New("nothing is delivered")
	})
	return w
}

func (w TicketWait) End(t *testing.T) lab.Result {
	t.Helper()
	result := w.run.Wait(t)
	if w.WantNoSecret(t, w.Line, result); w.Instance.Get(t, w.Key()) != "" {
		t.Errorf("the key is still set after %v", result)
	}
	return result
}

// A TicketMode is one way to mint, for one new machine.
type TicketMode struct {
	Kind  string
	Flags []string
	// Env reaches the server as the operator, whose token is in the variable named by tokenVariable.
	Env           []string
	TokenVariable string
	// Join spends a ticket, and fails unless the machine ends up with working credentials.
	Join func(t *testing.T, line string)
	// Made names what the server holds for this machine. It is nil for a signed ticket, which leaves nothing
	// there and cannot be cancelled.
	Made func(t *testing.T) []string
}

// TicketServers starts each server when it is first wanted.
type TicketServers struct {
	Consul func(*testing.T) ConsulCluster
	Vault  func(*testing.T) VaultCluster
	Nomad  func(*testing.T) NomadCluster
}

var SharedTicketServers = TicketServers{SharedConsul, SharedVault, SharedNomadCluster}

var TicketModes = []struct {
	Name string
	Make func(TicketServers, *testing.T) TicketMode
}{
	{"consul ticket", TicketServers.ConsulTicket},
	{"consul auto_config", TicketServers.ConsulIntro},
	{"vault token", TicketServers.VaultToken},
	{"vault approle", TicketServers.vaultAppRole},
	{"vault kv", TicketServers.VaultData},
	{"nomad token", TicketServers.NomadToken},
	{"nomad client", TicketServers.NomadClient},
}

func InEachMode(t *testing.T, test func(*testing.T, TicketMode)) {
	t.Parallel()
	for _, mode := range TicketModes {
		t.Run(mode.Name, func(t *testing.T) {
			t.Parallel()
			test(t, mode.Make(SharedTicketServers, t))
		})
	}
}

func JoinAndVerify(t *testing.T, line string) {
	t.Helper()
	m, _ := MachineHolding(t, line)
	m.Join(t).Expect(t, 0)
	m.Status(t, "--verify").Expect(t, 0)
}

func (s TicketServers) ConsulTicket(t *testing.T) TicketMode {
	c, node := s.Consul(t), lab.UniqueName("node")
	flags := []string{"--node", node, "--gossip-key-file", c.GossipKeyFile}
	return TicketMode{"consul", flags, c.Env(), "CONSUL_HTTP_TOKEN", JoinAndVerify, func(t *testing.T) []string {
		made := c.Keys(t, "tokenjoin/records/"+node+"/")
		for _, token := range c.Tokens(t,
			func(token lab.ConsulToken) bool { return strings.HasSuffix(token.Description, " "+node) }) {
			made = append(made, token.Description)
		}
		return made
	}}
}

func (s TicketServers) ConsulIntro(t *testing.T) TicketMode {
	c := s.Consul(t)
	m := c.NewAutoConfigured(t)
	flags := []string{"--auto-config", "--signing-key", c.Signer.KeyFile, "--node", m.Node}
	return TicketMode{"consul", flags, c.Env(), "CONSUL_HTTP_TOKEN", func(t *testing.T, line string) {
		m.GiveToken(t, line)
		m.JoinAndStartAgent(t).Expect(t, 0)
		m.Agent.AwaitMember(t, m.Node)
	}, nil}
}

func (v VaultCluster) mode(flags []string, made func(*testing.T) []string) TicketMode {
	return TicketMode{"vault", flags, v.Env(), "VAULT_TOKEN", JoinAndVerify, made}
}

func (v VaultCluster) List(t *testing.T, path string) []string {
	if v.CallAs(t, v.Root, "LIST", path, nil).Status == http.StatusNotFound {
		return nil
	}
	var list struct{ Data struct{ Keys []string } }
	v.Call(t, "LIST", path, nil, &list)
	return list.Data.Keys
}

func (s TicketServers) VaultToken(t *testing.T) TicketMode {
	v := s.Vault(t)
	policy := v.NewPolicy(t, "secret/data/none")
	return v.mode([]string{"--policy", policy}, func(t *testing.T) []string {
		return slices.DeleteFunc(v.List(t, "auth/token/accessors"), func(accessor string) bool {
			token := v.CallAs(t, v.Root, http.MethodPost, "auth/token/lookup-accessor",
				map[string]string{"accessor": accessor})
			return !strings.Contains(token.Body, `"`+policy+`"`)
		})
	})
}

func (s TicketServers) vaultAppRole(t *testing.T) TicketMode {
	v := s.Vault(t)
	mount := v.NewAppRole(t, "default")
	return v.mode([]string{"--approle", "web", "--mount", mount}, func(t *testing.T) []string {
		return v.List(t, "auth/"+mount+"/role/web/secret-id")
	})
}

func (s TicketServers) VaultData(t *testing.T) TicketMode {
	v := s.Vault(t)
	path, _ := v.NewSecret(t, map[string]any{"password": WrappedPassword})
	return v.mode([]string{"--kv", path}, func(t *testing.T) []string {
		return v.List(t, "sys/leases/lookup/"+strings.Replace(path, "/", "/data/", 1)) // the wrapping token's own
	})
}

const WrappedPassword = "correct-horse-in-a-wrapper"

func (s TicketServers) NomadToken(t *testing.T) TicketMode {
	n, name := s.Nomad(t), lab.UniqueName("runner")
	return TicketMode{"nomad", []string{"--policy", n.Policy, "--name", name}, n.Env(), "NOMAD_TOKEN", JoinAndVerify,
		func(t *testing.T) (made []string) {
			for _, token := range n.Tokens(t, "tokenjoin "+name) {
				made = append(made, token.AccessorID)
			}
			return made
		}}
}

func (s TicketServers) NomadClient(t *testing.T) TicketMode {
	n := s.Nomad(t)
	w := n.NewWorker(t, "")
	return TicketMode{"nomad", []string{"--node", w.Node}, n.Env(), "NOMAD_TOKEN",
		func(t *testing.T, line string) { w.JoinWith(t, line) }, nil}
}

// With returns the same mode with more variables, which outrank the others.
func (m TicketMode) With(env ...string) TicketMode {
	m.Env = slices.Concat(m.Env, env)
	return m
}

func (m TicketMode) Getenv(name string) (value string) {
	for _, pair := range m.Env {
		if rest, ok := strings.CutPrefix(pair, name+"="); ok {
			value = rest
		}
	}
	return value
}

func (m TicketMode) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(lab.Binary(), args...)
	cmd.Env = m.Env
	return cmd
}

func (m TicketMode) MintCommand(flags ...string) *exec.Cmd {
	return m.Command(slices.Concat([]string{"mint", m.Kind}, m.Flags, flags)...)
}

func (m TicketMode) RunMint(t *testing.T, flags ...string) string {
	t.Helper()
	return strings.TrimSpace(lab.Exec(t, m.MintCommand(flags...)).Expect(t, 0).Stdout)
}

func (m TicketMode) Parse(t *testing.T, line string) *ticketformat.Ticket {
	t.Helper()
	parsed, err := ticketformat.Parse(m.Kind, secret.New(line))
	lab.Must(t, err)
	return parsed
}

// Track follows a ticket from its text alone, as a sweep does.
func (m TicketMode) Track(t *testing.T, line string) operator.Tracker {
	t.Helper()
	var o interface {
		Track(*ticketformat.Ticket) operator.Tracker
		Close()
	}
	var err error
	switch network, log := pinned.System(), slog.New(slog.NewTextHandler(t.Output(), nil)); m.Kind {
	case "consul":
		o, err = consul.New(hashi.Consul.FromEnv(m.Getenv), network, log)
	case "vault":
		o, err = vault.New(hashi.Vault.FromEnv(m.Getenv), network, log)
	default:
		o, err = nomad.New(hashi.Nomad.FromEnv(m.Getenv), network, log)
	}
	lab.Must(t, err)
	t.Cleanup(o.Close)
	return o.Track(m.Parse(t, line))
}

// WantNoSecret looks for the ticket, the operator's token, and anything that a ticket yields.
func (m TicketMode) WantNoSecret(t *testing.T, line string, results ...lab.Result) {
	t.Helper()
	for _, result := range results {
		for _, text := range []string{ticketformat.Prefix, m.Parse(t, line).Secret.Reveal(), m.Getenv(m.TokenVariable),
			"hvs.", WrappedPassword} {
			if strings.Contains(result.Stdout+result.Stderr, text) {
				t.Errorf("a secret was printed by %v", result)
			}
		}
	}
}

// WantAtMost waits, since Vault removes a spent wrapping token in the background.
func (m TicketMode) WantAtMost(t *testing.T, objects int) {
	t.Helper()
	lab.Eventually(t, func() error {
		if left := m.Made(t); len(left) > objects {
			return fmt.Errorf("the server still holds %v", left)
		}
		return nil
	})
}

// WantCancelled checks that the server holds nothing for the ticket, and that a machine gets nothing for it.
func (m TicketMode) WantCancelled(t *testing.T, line string) {
	t.Helper()
	m.WantAtMost(t, 0)
	late, _ := MachineHolding(t, line)
	WantFailure(t, late.Join(t), ExitRefused)
}
