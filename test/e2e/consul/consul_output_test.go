//go:build lab

package consul_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestConsulFilesSuitTheAgentAndTheCLI(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	a := k.Given(t)
	a.Out = filepath.Join(a.Dir, `it's a "folder" $HOME`)
	a.WantJoined(t, a.Join(t))
	e2e.WantConsulAccepts(t, a.Out)

	token := e2e.ConsulTokenIn(t, a.Out)
	for path, state := range e2e.Tree(t, a.Out, a.State) {
		if (strings.Contains(state.Content, token) || strings.Contains(state.Content, c.GossipKey)) &&
			state.Mode.Perm() != 0o600 {
			t.Errorf("%s holds a secret and has mode %v", path, state.Mode)
		}
	}

	agent := c.NewAgent(t, a.Out)
	agent.Start(t)
	agent.AwaitMember(t, k.Node)
	cli := exec.Command("sh", "-c", `set -a && . "$1" && exec "$2" acl token read -self -http-addr "http://$3"`,
		"sh", filepath.Join(a.Out, "tokenjoin.env"), lab.ConsulProgram(t), agent.HTTP)
	if self := lab.Exec(t, cli).Expect(t, 0); !strings.Contains(self.Stdout, k.Node) {
		t.Errorf("the CLI does not act as the node: %v", self)
	}
}

func TestConsulAgreesWithTheUsersSettings(t *testing.T) {
	t.Parallel()
	k := e2e.SharedConsul(t).NewTicket(t)
	a := k.Given(t)
	own := filepath.Join(a.Out, "consul.hcl")
	for _, setting := range []string{`node_name = "elsewhere"`, `datacenter = "elsewhere"`} {
		lab.WriteFile(t, own, setting)
		result := a.Join(t)
		e2e.WantFailure(t, result, e2e.ExitUsage, "elsewhere", own)
		a.WantUnspent(t, result)
	}
	lab.WriteFile(t, own, `# datacenter = "commented"
		/* node_name = "commented" */
		node_meta { datacenter = "nested" }
		data_dir = "/srv/consul"`)
	a.WantJoined(t, a.Join(t))
	e2e.WantConsulAccepts(t, a.Out)
	if strings.Contains(lab.ReadFile(t, filepath.Join(a.Out, "tokenjoin.json")), "data_dir") {
		t.Error("the drop-in overrides the user's data_dir")
	}
}

func TestConsulUserOwnsTheFiles(t *testing.T) {
	t.Parallel()
	a := e2e.SharedConsul(t).NewTicket(t).Given(t)
	passwd := lab.WriteFile(t, filepath.Join(a.Dir, "passwd"),
		lab.ReadFile(t, "/etc/passwd")+"consul:x:1500:1501::/:/bin/false\n")
	a.WantJoined(t, lab.Exec(t, e2e.WithFileAt("/etc/passwd", passwd, a.JoinCommand())))
	files := e2e.Tree(t, a.Out)
	for _, name := range []string{"", "tokenjoin.json", "tokenjoin-ca.pem", "tokenjoin.token", "tokenjoin.env"} {
		if owner := files[filepath.Join(a.Out, name)].Owner; owner != [2]uint32{1500, 1501} {
			t.Errorf("%q belongs to %v", name, owner)
		}
	}
}

func TestConsulLeavesTheUsersFiles(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	for _, name := range []string{"tokenjoin.json", "tokenjoin-ca.pem", "tokenjoin.token", "tokenjoin.env"} {
		a := c.NewTicket(t).Given(t)
		own := lab.WriteFile(t, filepath.Join(a.Out, "consul.hcl"), `log_level = "warn"`)
		inTheWay := lab.WriteFile(t, filepath.Join(a.Out, name), "{}")
		before := e2e.Tree(t, a.Out)

		result := a.Join(t)
		e2e.WantFailure(t, result, e2e.ExitLocal, inTheWay)
		a.WantUnspent(t, result)
		if e2e.Tree(t, a.Out)[inTheWay] != before[inTheWay] {
			t.Errorf("%s was changed", name)
		}
		lab.Must(t, os.Remove(inTheWay))
		a.WantJoined(t, a.Join(t))
		if e2e.Tree(t, a.Out)[own] != before[own] {
			t.Error("consul.hcl was changed")
		}
	}
}

// Only 1.8.7 can be run here, so for the others a script prints the version.
func TestConsulKeyNamesSuitTheVersion(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	for _, installed := range []struct {
		script, section string
		nested          bool
	}{
		{script: "exec " + lab.ConsulProgram(t) + ` "$@"`},
		{script: "echo Consul v1.11.11"},
		{script: "echo Consul v1.12.0", nested: true},
		{script: "echo Consul v1.21.4+ent; echo Revision 1.2.3", nested: true},
		{script: "echo Consul v2.0.0-rc1", nested: true},
		{script: "echo Consul v1.8.7", section: "version: 1.20.1", nested: true},
		{script: "exit 1"},
	} {
		a := c.NewTicket(t).Given(t)
		program := lab.WriteFile(t, filepath.Join(a.Dir, "bin", "consul"), "#!/bin/sh\n"+installed.script+"\n")
		lab.Must(t, os.Chmod(program, 0o755))
		a.GiveConfig(t, consulConfig(installed.section))
		a.WantJoined(t, a.Join(t))

		var dropIn map[string]any
		lab.Must(t, json.Unmarshal([]byte(lab.ReadFile(t, filepath.Join(a.Out, "tokenjoin.json"))), &dropIn))
		got := fmt.Sprint(dropIn["ca_file"], dropIn["verify_outgoing"], dropIn["verify_server_hostname"], dropIn["tls"])
		ca := filepath.Join(a.Out, "tokenjoin-ca.pem")
		want := fmt.Sprint(ca, true, true, nil)
		if installed.nested {
			want = fmt.Sprint(nil, nil, nil, map[string]any{
				"defaults":     map[string]any{"ca_file": ca, "verify_outgoing": true},
				"internal_rpc": map[string]any{"verify_server_hostname": true},
			})
		}
		if got != want {
			t.Errorf("with %q and %q the TLS keys are %s, want %s", installed.script, installed.section, got, want)
		}
	}
}
