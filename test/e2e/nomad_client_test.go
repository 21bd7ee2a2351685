package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// nomadWorker is a machine that is to become a client.
type nomadWorker struct {
	*lab.Machine
	agent      *lab.NomadClient
	node, pool string
	machineID  string // the lab's own when empty
}

func (n nomadCluster) newWorker(t *testing.T, option string) *nomadWorker {
	w := &nomadWorker{Machine: lab.NewMachine(t), node: lab.UniqueName("worker"), pool: "default"}
	w.agent = n.NewClient(t, w.Out)
	w.GiveConfig(t, fmt.Sprintf("joins: {default: {nomad: {%s, %s}}}", n.workerOptions(w), option))
	return w
}

func (n nomadCluster) workerOptions(w *nomadWorker) string {
	return fmt.Sprintf("data_dir: %q, cert_file: %q, key_file: %q", filepath.Join(w.Dir, "data"), n.ClientCert, n.ClientKey)
}

func (w *nomadWorker) own(name string) string { return filepath.Join(w.Dir, "data", "client", name) }
func (w *nomadWorker) intro() string          { return w.own("intro_token.jwt") }

func (w *nomadWorker) joinCommand(args ...string) *exec.Cmd {
	if w.machineID == "" {
		return w.JoinCommand(args...)
	}
	return withFileAt("/etc/machine-id", w.machineID, w.JoinCommand(args...))
}

// startAgentFor starts the agent once run has written the JWT and the node's config.
func (w *nomadWorker) startAgentFor(t *testing.T, run *lab.Process, jwt string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if !run.Running() {
			t.Fatalf("did not wait for the agent: %v", run.Wait(t))
		}
		intro, _ := os.ReadFile(w.intro())
		dropIn, _ := os.ReadFile(filepath.Join(w.Out, "tokenjoin.json"))
		if string(intro) != jwt || !strings.Contains(string(dropIn), `"`+w.node+`"`) {
			return errors.New("the files are not there")
		}
		return nil
	})
	w.agent.Start(t)
}

// joinWith takes the worker into the cluster, and returns its node id.
func (w *nomadWorker) joinWith(t *testing.T, token string) string {
	t.Helper()
	file, jwt := w.GiveToken(t, token), token
	if strings.HasPrefix(token, "tj1.") {
		jwt = parseNomadTicket(t, token).Secret.Reveal()
	}
	run := lab.Start(t, w.joinCommand())
	w.startAgentFor(t, run, jwt)
	id := w.agent.AwaitReady(t, w.node, w.pool)
	wantNomadSecretNowhere(t, jwt, w.Dir, run.Wait(t).Expect(t, 0))
	if exists(file) || exists(w.intro()) {
		t.Error("the token was not erased")
	}
	return id
}

func TestNomadClientJoins(t *testing.T) {
	n := sharedNomadCluster(t)
	w := n.newWorker(t, "")
	w.pool = "batch"
	line := n.Mint(t, "--node", w.node, "--node-pool", w.pool)
	file := w.GiveToken(t, line)
	w.Check(t).Expect(t, 0)
	wantFailure(t, w.Join(t, briefly), exitUnreached, "start the agent")
	lab.Exec(t, lab.NomadCommand(t, nil, "config", "validate", w.Out)).Expect(t, 0)

	// The same config with no introduction is turned away.
	lab.Must(t, os.Rename(w.intro(), w.intro()+".away"))
	w.agent.Start(t)
	w.agent.AwaitLog(t, "error registering.*Permission denied")
	w.agent.Stop()
	if len(n.Nodes(t, w.node)) != 0 || !exists(file) {
		t.Fatal("want no node, and the token in place")
	}
	lab.Must(t, os.Rename(w.intro()+".away", w.intro()))

	id := w.joinWith(t, line)
	w.Status(t, "--verify").Expect(t, 0)
	wantNomadSecretNowhere(t, n.Management, w.Dir)

	w.agent.Stop()
	w.agent.Start(t)
	if again := w.agent.AwaitReady(t, w.node, w.pool); again != id {
		t.Errorf("the node was %s, and is %s after a restart", id, again)
	}
	w.Join(t).Expect(t, 0)

	w.GiveToken(t, n.Mint(t, "--node", w.node, "--node-pool", w.pool))
	if result := w.Join(t).Expect(t, 0); !strings.Contains(result.Stderr, "already this node") || exists(file) || exists(w.intro()) {
		t.Errorf("want a warning, and a second ticket for the same node erased, after %v", result)
	}

	w.agent.Stop()
	n.Call(t, http.MethodPost, "/v1/node/"+id+"/purge", nil, nil)
	wantFailure(t, w.Status(t, "--verify"), exitRefused, "no longer knows")
	w.GiveToken(t, n.Mint(t, "--node", w.node, "--node-pool", w.pool))
	wantFailure(t, w.Join(t), exitLocal, "already registered")
}

func TestNomadBareIntroductionToken(t *testing.T) {
	n := sharedNomadCluster(t)
	w := n.newWorker(t, "")
	w.GiveConfig(t, n.bareConfig(fmt.Sprintf("%s, servers: [%q]", n.workerOptions(w), n.Servers[0].RPC())))
	var intro struct{ JWT string }
	n.Call(t, http.MethodPost, "/v1/acl/identity/client-introduction-token", map[string]string{"NodeName": w.node}, &intro)
	w.joinWith(t, intro.JWT)
	w.Status(t, "--verify").Expect(t, 0)
}

// The copy is the same disk, at a later time and under another name, with the agent already running.
func TestNomadCopyOfAJoinedMachine(t *testing.T) {
	n := sharedNomadCluster(t)
	w := n.newWorker(t, "")
	original, originalID := w.node, w.joinWith(t, n.Mint(t, "--node", w.node))

	w.node = lab.UniqueName("copy")
	line := n.Mint(t, "--node", w.node)
	file := w.GiveToken(t, line)
	for _, result := range []lab.Result{w.Check(t), w.Join(t)} {
		wantFailure(t, result, exitLocal, "already registered", "client-id")
	}
	if !exists(file) || lab.ReadFile(t, w.own("client-id")) != originalID || !exists(w.own("state.db")) {
		t.Fatal("a machine that may be the original lost its token or its state")
	}

	w.machineID = lab.WriteFile(t, filepath.Join(lab.Dir(t), "machine-id"), strings.Repeat("c0", 16)+"\n")
	wantFailure(t, lab.Exec(t, w.joinCommand(briefly)), exitUnreached, "start the agent")
	if lab.ReadFile(t, w.own("client-id.previous")) != originalID || !exists(w.own("state.db.previous")) {
		t.Error("the old state was not kept")
	}
	w.agent.Stop()
	if id := w.joinWith(t, line); id == originalID {
		t.Error("the copy has the original's node id")
	}
	if nodes := n.Nodes(t, original); len(nodes) != 1 || nodes[0].ID != originalID {
		t.Errorf("the original is now %v", nodes)
	}
	if left, _ := filepath.Glob(w.own("*.previous")); len(left) != 0 {
		t.Errorf("the original's secrets are left in %v", left)
	}
}

func TestNomadJoinsAfterConsul(t *testing.T) {
	n, c := sharedNomadCluster(t), sharedConsul(t)
	w := n.newWorker(t, "")
	line, consulOut, order := n.Mint(t, "--node", w.node), filepath.Join(w.Dir, "consul.d"), filepath.Join(w.Dir, "order")
	nomadFile, consulFile := lab.WriteFile(t, filepath.Join(w.Dir, "nomad.token"), line), filepath.Join(w.Dir, "consul.token")
	// Both by name and by place, the order would be the other one.
	w.GiveConfig(t, fmt.Sprintf(`joins:
  jobs: {after: [mesh], source: {file: %q}, out: %q, nomad: {%s}, run: &note [[sh, -c, 'echo $TOKENJOIN_JOIN >>%s']]}
  mesh: {source: {file: %q}, out: %q, run: *note}
`, nomadFile, w.Out, n.workerOptions(w), order, consulFile, consulOut))
	boot := func(args ...string) *exec.Cmd {
		return w.Command(append(append([]string{"join", "--state-dir", w.State}, w.Flags...), args...)...)
	}

	wantFailure(t, lab.Exec(t, boot(briefly)), exitNoToken, `comes after "mesh"`)
	if exists(w.intro()) || !exists(nomadFile) {
		t.Fatal("Nomad did not wait for Consul")
	}
	lab.WriteFile(t, consulFile, c.Mint(t, w.node))
	run := lab.Start(t, boot())
	w.startAgentFor(t, run, parseNomadTicket(t, line).Secret.Reveal())
	consul := c.NewAgent(t, consulOut)
	consul.Start(t)
	w.agent.AwaitReady(t, w.node, w.pool)
	consul.AwaitMember(t, w.node)
	run.Wait(t).Expect(t, 0)
	if got := lab.ReadFile(t, order); got != "mesh\njobs\n" || exists(nomadFile) || exists(consulFile) {
		t.Errorf("want Consul and then Nomad, and both tokens erased; the order was %q", got)
	}
	w.Status(t, "--verify").Expect(t, 0)
}
