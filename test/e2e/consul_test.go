package e2e_test

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/target/consul"
	ticketformat "github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// consulCluster is a cluster whose servers also take auto_config tokens from signer.
type consulCluster struct {
	*lab.Consul
	signer *lab.Signer
}

func startConsul(t lab.T, servers int) consulCluster {
	t.Helper()
	signer := lab.NewSigner(t)
	stanza := lab.Exec(t, exec.Command(lab.Binary(),
		"mint", "consul", "--auto-config", "--signing-key", signer.KeyFile, "--print-server-config")).Expect(t, 0).Stdout
	return consulCluster{lab.StartConsul(t, lab.ConsulOptions{Servers: servers, Extra: stanza}), signer}
}

var theConsul struct {
	sync.Mutex
	consulCluster
}

// sharedConsul is for tests that stop no server, and do not sweep.
func sharedConsul(t *testing.T) consulCluster {
	theConsul.Lock()
	defer theConsul.Unlock()
	if theConsul.Consul == nil {
		theConsul.consulCluster = startConsul(lasting{t}, 3)
	}
	return theConsul.consulCluster
}

// consulTicket is a ticket for a node that has had no other.
type consulTicket struct {
	cluster    consulCluster
	node, line string
	parsed     ticketformat.Ticket
	aclSecret  string
	id         string
}

func (c consulCluster) newTicket(t *testing.T, flags ...string) consulTicket {
	t.Helper()
	node := lab.UniqueName("node")
	return c.readTicket(t, node, c.Mint(t, node, flags...))
}

func (c consulCluster) readTicket(t *testing.T, node, line string) consulTicket {
	t.Helper()
	parsed := parseConsulTicket(t, line)
	records := c.Keys(t, "tokenjoin/records/"+node+"/")
	if len(records) != 1 {
		t.Fatalf("want one record for %s, got %v", node, records)
	}
	return consulTicket{c, node, line, *parsed, consul.TicketSecret(parsed).Reveal(), filepath.Base(records[0])}
}

func parseConsulTicket(t *testing.T, line string) *ticketformat.Ticket {
	t.Helper()
	parsed, err := ticketformat.Parse("consul", secret.New(line))
	lab.Must(t, err)
	return parsed
}

func (k consulTicket) text() string { return k.line }
func (k consulTicket) secrets() []string {
	return []string{k.line, k.aclSecret, k.parsed.Secret.Reveal()}
}
func (k consulTicket) key(name string) string {
	return "tokenjoin/tickets/" + k.id + "/" + name
}

func (k consulTicket) stored(t *testing.T, name string) bool {
	reply := k.cluster.CallAs(t, k.cluster.Management, http.MethodGet, "/v1/kv/"+k.key(name)+"?raw", nil)
	return reply.Status == http.StatusOK && reply.Body != ""
}

func (k consulTicket) live(t *testing.T) bool { return k.stored(t, "sealed") && !k.stored(t, "claim") }

// The agent's token is made with the ticket, and counts once the ticket has given it up.
func (k consulTicket) grants(t *testing.T) int {
	if k.live(t) {
		return 0
	}
	return len(k.cluster.AgentTokens(t, k.node))
}

func (k consulTicket) use(t *testing.T, out string) {
	t.Helper()
	k.cluster.wantNodeToken(t, consulTokenIn(t, out), k.node)
	if k.stored(t, "sealed") {
		t.Error("the sealed entry is still in the KV store")
	}
}

// given returns a new machine that holds the ticket in a file.
func (k consulTicket) given(t *testing.T) attempt {
	m := lab.NewMachine(t)
	return attempt{m, k, byFile(t, m, k.line)}
}

func consulTokenIn(t *testing.T, out string) string {
	t.Helper()
	return strings.TrimSpace(lab.ReadFile(t, filepath.Join(out, "tokenjoin.token")))
}

func (c consulCluster) wantNodeToken(t *testing.T, token, node string) {
	t.Helper()
	reply := c.CallAs(t, token, http.MethodGet, "/v1/acl/token/self", nil)
	if reply.Status != http.StatusOK || !strings.Contains(reply.Body, `"NodeName":"`+node+`"`) {
		t.Fatalf("the token is not that of %s: HTTP %d", node, reply.Status)
	}
}

// wantConfined checks that a token can write its own node, and nothing else.
func (c consulCluster) wantConfined(t *testing.T, token, node string) {
	t.Helper()
	register := func(name string) int {
		return c.CallAs(t, token, http.MethodPut, "/v1/catalog/register",
			map[string]any{"Node": name, "Address": "198.19.0.1", "SkipNodeUpdate": true}).Status
	}
	if own, other := register(node), register(node+"-other"); own != http.StatusOK || other != http.StatusForbidden {
		t.Errorf("writing its own node gave HTTP %d, and writing another %d", own, other)
	}
	for _, path := range []string{"/v1/kv/anything", "/v1/acl/token"} {
		if status := c.CallAs(t, token, http.MethodPut, path, "{}").Status; status != http.StatusForbidden {
			t.Errorf("PUT %s gave HTTP %d", path, status)
		}
	}
}

// wantLastingMember starts an agent from the machine's files, and then once more after a crash.
func (c consulCluster) wantLastingMember(t *testing.T, m *lab.Machine, node string) {
	t.Helper()
	agent := c.NewAgent(t, m.Out)
	for range 2 {
		agent.Start(t)
		agent.AwaitMember(t, node)
		m.Status(t, "--verify").Expect(t, 0)
		agent.Stop()
	}
}

type consulTarget struct{ consulCluster }

func (c consulTarget) address() string { return c.Servers[0].HTTPS() }

func (c consulTarget) mint(t *testing.T, address string) ticket {
	return c.newTicket(t, "--address", address)
}

func TestConsulContract(t *testing.T) {
	t.Parallel()
	target := consulTarget{sharedConsul(t)}
	t.Run("file", contract{target, byFile}.run)

	t.Run("key", func(t *testing.T) {
		// A Consul token gives no right to edit the instance, so the key is dealt with once it is reported as read-only.
		c := contract{target, func(t *testing.T, m *lab.Machine, token string) func() bool {
			instance := inInstance(t, sharedServer(t, lab.LXD), m)
			instance.Set(t, tokenKey, token)
			return func() bool {
				joins := parseReport(t, m.Status(t, "--json", "--lxd-socket", instance.Socket)).Joins
				return instance.Get(t, tokenKey) == token && !slices.ContainsFunc(joins, func(j joinReport) bool {
					return len(j.Copies) == 1 && j.Copies[0].State == "read-only" && strings.Contains(j.Copies[0].Command, "unset")
				})
			}
		}}
		for name, guarantee := range map[string]func(*testing.T){
			"second run makes no connection":  c.secondRunIsOffline,
			"reply lost and server gone":      c.replyLost,
			"spent token is refused and left": c.spentToken,
			"wrong server is sent nothing":    c.wrongServer,
			"waits for the network":           c.waitsForNetwork,
			"check spends and writes nothing": c.checkIsHarmless,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				guarantee(t)
			})
		}
	})
}
