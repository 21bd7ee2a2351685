package lab

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
)

// ConsulAgent is a real client agent. All that it knows of the cluster comes from its config folder.
type ConsulAgent struct {
	IP      string
	HTTP    string // its own API, on loopback
	DataDir string

	cluster   *Consul
	configDir string
	process   *Process
}

// NewAgent returns an agent that has yet to be started.
func (c *Consul) NewAgent(t T, configDir string) *ConsulAgent {
	t.Helper()
	ip, loopback := newHost(t)
	return &ConsulAgent{IP: ip, HTTP: loopback + ":8500", DataDir: filepath.Join(Dir(t), "data"), cluster: c, configDir: configDir}
}

// Start starts the agent, on its old data if it has run before.
func (a *ConsulAgent) Start(t T) {
	t.Helper()
	a.process = Start(t, ConsulCommand(t, nil, "agent", "-config-dir", a.configDir, "-data-dir", a.DataDir,
		"-bind", a.IP, "-client", a.HTTP[:len(a.HTTP)-len(":8500")], "-hcl", "disable_update_check = true"))
}

// Stop ends the agent as a crash would.
func (a *ConsulAgent) Stop() { a.process.Kill() }

// Running reports whether the agent has yet to end.
func (a *ConsulAgent) Running() bool { return a.process.Running() }

// Log returns what the agent has printed since it was last started.
func (a *ConsulAgent) Log() string { return a.process.stdout.String() + a.process.Stderr() }

// Disconnect takes the agent's address away, so that nothing passes either way. The returned function undoes that.
func (a *ConsulAgent) Disconnect(t T) (reconnect func()) {
	t.Helper()
	// Packets must vanish on a cable to nowhere. Gossip blames itself, not the peer, when there is no route.
	cable := UniqueName("cut")
	for _, args := range [][]string{
		{"link", "add", cable, "up", "arp", "off", "type", "veth", "peer", "name", cable + "end"},
		{"link", "set", cable + "end", "up"},
		{"route", "add", a.IP, "dev", cable},
		{"address", "del", a.IP + "/32", "dev", "lo"},
	} {
		Must(t, execute("ip", args...))
	}
	return func() {
		Must(t, execute("ip", "address", "add", a.IP+"/32", "dev", "lo"))
		Must(t, execute("ip", "link", "del", cable))
	}
}

// Reaches returns nil if a request through the agent is answered by a server, which takes working TLS.
func (a *ConsulAgent) Reaches() error {
	client := &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	reply, err := consulExchange(client, "", http.MethodGet, "http://"+a.HTTP+"/v1/status/leader", nil)
	if err != nil {
		return err
	}
	return reply.decode(nil)
}

// AwaitMember waits until the agent reaches the servers, has written its own node to the catalog with its own
// token, and is shown as alive by "consul members".
func (a *ConsulAgent) AwaitMember(t T, node string) {
	t.Helper()
	alive := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(node) + ` +` + regexp.QuoteMeta(a.IP) + `:8301 +alive +client `)
	Eventually(t, func() error {
		if !a.Running() {
			t.Fatalf("the agent ended:\n%s", a.Log())
		}
		if err := a.Reaches(); err != nil {
			return fmt.Errorf("%w\n%s", err, a.Log())
		}
		// The leader registers a member's name and address. Only the agent itself adds the tagged ones.
		var entry struct {
			Node struct{ TaggedAddresses map[string]string }
		}
		a.cluster.Call(t, http.MethodGet, "/v1/catalog/node/"+node, nil, &entry)
		if entry.Node.TaggedAddresses["lan"] != a.IP {
			return fmt.Errorf("the agent has not registered %s\n%s", node, a.Log())
		}
		if members := Exec(t, a.cluster.AdminCommand(t, "members")).Expect(t, 0).Stdout; !alive.MatchString(members) {
			return fmt.Errorf("%s is not alive in\n%s", node, members)
		}
		return nil
	})
}
