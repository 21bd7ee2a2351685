package e2e_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/secret"
	ticketformat "github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

const nomadExchangePath = "/v1/acl/token/onetime/exchange"

// nomadCluster has a policy that may list jobs, and nothing else.
type nomadCluster struct {
	*lab.Nomad
	policy string
}

var theNomadCluster struct {
	sync.Mutex
	nomadCluster
}

// sharedNomadCluster is for tests that stop no server.
func sharedNomadCluster(t *testing.T) nomadCluster {
	theNomadCluster.Lock()
	defer theNomadCluster.Unlock()
	if theNomadCluster.Nomad == nil {
		theNomadCluster.nomadCluster = startNomadCluster(lasting{t}, lab.NomadOptions{Extra: `acl { token_min_expiration_ttl = "1s" }`})
	}
	return theNomadCluster.nomadCluster
}

func startNomadCluster(t lab.T, options lab.NomadOptions) nomadCluster {
	n := lab.StartNomad(t, options)
	return nomadCluster{n, n.NewPolicy(t, `namespace "default" { capabilities = ["list-jobs"] }`)}
}

func parseNomadTicket(t *testing.T, line string) *ticketformat.Ticket {
	t.Helper()
	parsed, err := ticketformat.Parse("nomad", secret.New(line))
	lab.Must(t, err)
	return parsed
}

func machineHolding(t *testing.T, token string) (m *lab.Machine, tokenFile string) {
	m = lab.NewMachine(t)
	return m, m.GiveToken(t, token)
}

// bareOneTime makes a one-time token as `nomad ui -authenticate` does.
func (n nomadCluster) bareOneTime(t *testing.T, as string) string {
	t.Helper()
	var out struct {
		OneTimeToken struct{ OneTimeSecretID string }
	}
	lab.Must(t, json.Unmarshal([]byte(n.CallAs(t, as, http.MethodPost, "/v1/acl/token/onetime", nil).Body), &out))
	return out.OneTimeToken.OneTimeSecretID
}

func (n nomadCluster) bareConfig(options string) string {
	return fmt.Sprintf("joins: {default: {addresses: [%q], nomad: {ca_file: %q, %s}}}", n.Servers[0].HTTPS(), n.CAFile, options)
}

// nomadWithEnvFile runs the stock CLI with nothing but the file that a join wrote.
func nomadWithEnvFile(t *testing.T, out string, args ...string) lab.Result {
	t.Helper()
	nomad := lab.NomadCommand(t, nil, args...)
	cmd := exec.Command("sh", append([]string{"-c", `set -a; . "$0"; exec "$@"`, filepath.Join(out, "tokenjoin.env")}, nomad.Args...)...)
	cmd.Env = nomad.Env
	return lab.Exec(t, cmd)
}

func nomadTokenIn(t *testing.T, out string) string {
	t.Helper()
	return strings.TrimSpace(lab.ReadFile(t, filepath.Join(out, "tokenjoin.token")))
}

func (n nomadCluster) wantTokenOf(t *testing.T, name, out string) {
	t.Helper()
	self := n.CallAs(t, nomadTokenIn(t, out), http.MethodGet, "/v1/acl/token/self", nil)
	if self.Status != http.StatusOK || !strings.Contains(self.Body, `"Name":"tokenjoin `+name+`"`) {
		t.Fatalf("the token is not that of %s: HTTP %d", name, self.Status)
	}
}

func wantNomadSecretNowhere(t *testing.T, text, dir string, results ...lab.Result) {
	t.Helper()
	for path, state := range tree(t, dir) {
		if strings.Contains(state.content, text) {
			t.Errorf("%s holds the secret", path)
		}
	}
	for _, result := range results {
		if strings.Contains(result.Stdout+result.Stderr, text) {
			t.Errorf("the secret was printed by %s", result.Command)
		}
	}
}

// nomadLedger stands before the real server and counts the exchanges that it grants, since Nomad cannot be
// asked about a one-time token without spending it.
type nomadLedger struct {
	nomadCluster
	front string

	mu      sync.Mutex
	granted map[string]int
}

func newNomadLedger(t *testing.T) *nomadLedger {
	l := &nomadLedger{nomadCluster: sharedNomadCluster(t), granted: map[string]int{}}
	l.front = l.Front(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != nomadExchangePath {
			return false
		}
		var body struct{ OneTimeSecretID string }
		if json.NewDecoder(r.Body).Decode(&body) != nil {
			return true
		}
		l.mu.Lock()
		reply := l.CallAs(t, "", r.Method, r.URL.RequestURI(), body)
		if reply.Status == http.StatusOK {
			l.granted[body.OneTimeSecretID]++
		}
		l.mu.Unlock()
		w.WriteHeader(reply.Status)
		_, _ = io.WriteString(w, reply.Body) // The client may have been killed.
		return true
	})
	return l
}

func (l *nomadLedger) address() string { return l.front }
func (*nomadLedger) hasWindow()        {}

func (l *nomadLedger) mint(t *testing.T, address string) ticket {
	name := lab.UniqueName("runner")
	line := l.Mint(t, "--policy", l.policy, "--name", name, "--address", address)
	return nomadTicket{l, name, line, parseNomadTicket(t, line).Secret.Reveal()}
}

type nomadTicket struct {
	ledger              *nomadLedger
	name, line, oneTime string
}

func (k nomadTicket) text() string           { return k.line }
func (k nomadTicket) secrets() []string      { return []string{k.line, k.oneTime, k.ledger.Management} }
func (k nomadTicket) live(t *testing.T) bool { return k.grants(t) == 0 }

func (k nomadTicket) grants(*testing.T) int {
	k.ledger.mu.Lock()
	defer k.ledger.mu.Unlock()
	return k.ledger.granted[k.oneTime]
}

func (k nomadTicket) use(t *testing.T, out string) {
	t.Helper()
	k.ledger.wantTokenOf(t, k.name, out)
	again := k.ledger.CallAs(t, "", http.MethodPost, nomadExchangePath, map[string]string{"OneTimeSecretID": k.oneTime})
	if again.Status != http.StatusForbidden {
		t.Errorf("a second exchange gave HTTP %d", again.Status)
	}
}

func TestNomadContract(t *testing.T) {
	contract{newNomadLedger(t), byFile}.run(t)
}

func TestNomadTokenWorksWithTheStockCLI(t *testing.T) {
	n := sharedNomadCluster(t)
	line := n.Mint(t, "--policy", n.policy, "--name", "stock", "--token-ttl", "1h")
	m, file := machineHolding(t, line)
	inspected := lab.Exec(t, m.Command("inspect", file)).Expect(t, 0)
	joined := m.Join(t, "--json").Expect(t, 0)
	wantCopy(t, joined, "erased")

	nomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
	if denied := nomadWithEnvFile(t, m.Out, "acl", "token", "list").Expect(t, 1); !strings.Contains(denied.Stderr, "403") {
		t.Errorf("want the token confined to its policy in %v", denied)
	}
	var self struct{ ExpirationTime time.Time }
	tokens := n.Tokens(t, "tokenjoin stock")
	if len(tokens) != 1 || tokens[0].Type != "client" || onlyJoin(t, joined).Details["accessor"] != tokens[0].AccessorID {
		t.Fatalf("want the one client token of %v in %v", tokens, joined)
	}
	n.Call(t, http.MethodGet, "/v1/acl/token/"+tokens[0].AccessorID, nil, &self)
	if left := time.Until(self.ExpirationTime); left < 50*time.Minute || left > time.Hour {
		t.Errorf("the token lasts for %v", left)
	}
	wantNomadSecretNowhere(t, n.Management, m.Dir, joined, inspected)
	wantNomadSecretNowhere(t, parseNomadTicket(t, line).Secret.Reveal(), m.Dir, joined, inspected)
	wantNomadSecretNowhere(t, nomadTokenIn(t, m.Out), m.Home, joined, m.Status(t, "--verify").Expect(t, 0))

	n.Call(t, http.MethodDelete, "/v1/acl/token/"+tokens[0].AccessorID, nil, nil)
	wantFailure(t, m.Status(t, "--verify"), exitRefused, "no longer accepts")
}

func TestNomadBareOneTimeToken(t *testing.T) {
	n := sharedNomadCluster(t)
	var narrow struct{ SecretID string }
	n.Call(t, http.MethodPost, "/v1/acl/token", map[string]any{"Type": "client", "Policies": []string{n.policy}}, &narrow)
	m, _ := machineHolding(t, n.bareOneTime(t, narrow.SecretID))
	wantFailure(t, m.Join(t), exitUsage, "which server")
	m.GiveConfig(t, n.bareConfig("region: south"))
	wantFailure(t, m.Join(t, "--timeout=5s"), exitUsage, "south")
	m.GiveConfig(t, n.bareConfig(""))
	m.Join(t).Expect(t, 0)
	if nomadTokenIn(t, m.Out) != narrow.SecretID {
		t.Error("the token is not the one that made the one-time token")
	}
	nomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
}

// Nomad's own certificates name a region, and seldom an address.
func TestNomadThroughAnAddressThatItsCertificateLacks(t *testing.T) {
	n := sharedNomadCluster(t)
	nat := lab.NewProxy(t, lab.FreeAddress(), n.Servers[0].HTTPS())
	m, _ := machineHolding(t, n.Mint(t, "--policy", n.policy, "--address", nat.Address))
	m.Join(t).Expect(t, 0)
	nomadWithEnvFile(t, m.Out, "job", "status").Expect(t, 0)
}

func TestNomadOperatorsTokenNeverReachesAGuest(t *testing.T) {
	n := sharedNomadCluster(t)
	t.Run("a bare one-time token of the operator's", func(t *testing.T) {
		m, _ := machineHolding(t, n.bareOneTime(t, n.Management))
		m.GiveConfig(t, n.bareConfig(""))
		result := m.Join(t)
		wantFailure(t, result, exitRefused, "management token", "not stored")
		wantNomadSecretNowhere(t, n.Management, m.Dir, result)
	})
	t.Run("a proxy that signs every request as the operator", func(t *testing.T) {
		mint := n.Tokenjoin("mint", "nomad", "--policy", n.policy, "--name", "proxied")
		mint.Env = append(mint.Env, "NOMAD_TLS_SERVER_NAME="+lab.NomadServerName,
			"NOMAD_ADDR=https://"+n.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
				r.Header.Set("X-Nomad-Token", n.Management)
				return false
			}))
		result := lab.Exec(t, mint)
		wantFailure(t, result, exitRefused, "proxy")
		if left := n.Tokens(t, "tokenjoin proxied"); result.Stdout != "" || len(left) != 0 {
			t.Errorf("want no ticket and no token, got %v and %v", left, result)
		}
	})
}

// Nomad looks a one-time token up and deletes it in two steps, so more than one machine may win.
func TestNomadRacingExchanges(t *testing.T) {
	const racers = 8
	n := sharedNomadCluster(t)
	var arrived sync.WaitGroup
	arrived.Add(racers)
	line := n.Mint(t, "--policy", n.policy, "--address", n.Front(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == nomadExchangePath {
			arrived.Done()
			arrived.Wait()
		}
		return false
	}))
	runs := map[*lab.Machine]*lab.Process{}
	for range racers {
		m, _ := machineHolding(t, line)
		runs[m] = lab.Start(t, m.JoinCommand())
	}
	winners, tokens := 0, map[string]bool{}
	for m, run := range runs {
		if result := run.Wait(t); result.Exit == 0 {
			winners++
			tokens[nomadTokenIn(t, m.Out)] = true
		} else {
			wantFailure(t, result, exitRefused, "spent")
		}
	}
	t.Logf("%d of %d won", winners, racers)
	if len(tokens) != 1 {
		t.Errorf("%d winners hold %d different tokens", winners, len(tokens))
	}
	late, _ := machineHolding(t, line)
	wantFailure(t, late.Join(t, "--address", n.Servers[0].HTTPS()), exitRefused, "spent", "stolen")
}
