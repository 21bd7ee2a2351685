//go:build lab

package compat_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// kinds set a machine up for each way of joining.
var kinds = map[string]func(*machine){
	"lxd":                func(m *machine) { m.useLXD(sharedLXD(m.t)) },
	"lxd instance":       func(m *machine) { m.useLXD(sharedLXD(m.t)); m.inInstance(sharedLXD(m.t)) },
	"lxd restricted":     func(m *machine) { m.useLXD(sharedLXD(m.t), "--projects", "default") },
	"incus":              func(m *machine) { m.useLXD(sharedIncus(m.t)) },
	"incus instance":     func(m *machine) { m.useLXD(sharedIncus(m.t)); m.inInstance(sharedIncus(m.t)) },
	"consul ticket":      func(m *machine) { m.useConsul() },
	"consul login":       consulLogin,
	"consul auto_config": consulAutoConfig,
	"vault token":        func(m *machine) { m.useVault("--policy", sharedVault(m.t).policy, "--token-ttl", "1h") },
	"vault approle":      func(m *machine) { m.useVault("--approle", "web") },
	"vault kv":           vaultKV,
	"vault jwt":          func(m *machine) { vaultLogin(m, sharedVault(m.t).extending) },
	"vault jwt again":    func(m *machine) { vaultLogin(m, sharedVault(m.t).replacing) },
	"nomad token":        nomadToken,
	"nomad client":       nomadClient,
}

func (m *machine) useLXD(s *lab.Server, flags ...string) {
	m.console = s.NewOperator(m.t)
	m.mintArgs = append([]string{"lxd", "--name", m.name}, flags...)
	m.settings = "lxd: {}"
	m.accepts = func(f files) bool {
		pair := lab.KeyPair{Certificate: f["out/client.crt"], Key: f["out/client.key"]}
		return pair.Key != "" && s.CallAs(m.t, pair, http.MethodGet, "/1.0/instances", nil).HTTPStatus == http.StatusOK
	}
	m.identities = func() int { return len(s.Certificates(m.t, m.name)) }
}

// inInstance makes the token come through an instance's key.
func (m *machine) inInstance(s *lab.Server) {
	m.instance = s.NewInstanceIn(m.t, "default", m.name)
	m.alias(m.instance.Socket, "$SOCKET")
	m.mintArgs = append(m.mintArgs, "--instance", m.name, "--join-name", "default")
}

type tokenCaller func(t lab.T, token, method, path string, body any) lab.Reply

// acceptsToken asks a server about the token in the machine's out folder.
func (m *machine) acceptsToken(call tokenCaller, path string) func(files) bool {
	return func(f files) bool {
		token := strings.TrimSpace(f["out/tokenjoin.token"])
		return token != "" && call(m.t, token, http.MethodGet, path, nil).Status == http.StatusOK
	}
}

func (m *machine) useConsul() *consulServer {
	c := sharedConsul(m.t)
	m.console.Env = c.Env()
	m.mintArgs = []string{"consul", "--node", m.name, "--gossip-key-file", c.GossipKeyFile}
	m.settings = "consul: {data_dir: " + m.path("data") + "}"
	m.accepts = m.acceptsToken(c.CallAs, "/v1/acl/token/self")
	m.identities = func() int { return len(c.AgentTokens(m.t, m.name)) }
	return c
}

func consulLogin(m *machine) {
	c := m.useConsul()
	m.mintArgs = nil
	m.GiveToken(m.t, c.signer.JWT(m.t, m.name, time.Hour))
	m.settings = fmt.Sprintf(`addresses: [%q], consul: {node: %s, datacenter: %s, join: [%q], data_dir: %s,
      ca_file: %s, gossip_key_file: %s, auto_encrypt: true, login: {method: %s}}`,
		c.Servers[0].HTTPS(), m.name, lab.ConsulDatacenter, c.Servers[0].Gossip(), m.path("data"),
		c.CAFile, c.GossipKeyFile, c.method)
}

func consulAutoConfig(m *machine) {
	c := m.useConsul()
	agent := c.NewAgent(m.t, m.Out)
	agent.DataDir = m.path("data")
	m.mintArgs = []string{"consul", "--node", m.name, "--auto-config", "--signing-key", c.signer.KeyFile}
	m.agent, m.accepts = agent, nil
	m.awaitAgent = func() { agent.AwaitMember(m.t, m.name) }
}

const vaultRead = "read: {app: secret/app}"

func (m *machine) useVault(flags ...string) *vaultServer {
	v := sharedVault(m.t)
	m.console.Env = v.Env()
	m.mintArgs = append([]string{"vault"}, flags...)
	m.settings = "vault: {" + vaultRead + "}"
	m.accepts = m.acceptsToken(v.CallAs, "secret/data/app")
	return v
}

func vaultKV(m *machine) {
	m.useVault("--kv", "secret/app", "--field", "password")
	m.settings = "vault: {}"
	m.accepts = func(f files) bool { return strings.Contains(f["out/tokenjoin.data"], "open sesame") }
}

func vaultLogin(m *machine, mount string) {
	v := m.useVault()
	m.mintArgs = nil
	jwt := lab.WriteFile(m.t, m.path("identity.jwt"), v.signer.JWT(m.t, "web", time.Hour))
	m.settings = fmt.Sprintf("addresses: [%q], vault: {ca_file: %s, jwt: {role: web, mount: %s, file: %s}, %s}",
		v.Address(), v.CAFile, mount, jwt, vaultRead)
}

func nomadToken(m *machine) {
	n := sharedNomad(m.t)
	m.console.Env = n.Env()
	m.mintArgs = []string{"nomad", "--policy", n.policy, "--name", m.name}
	m.settings = "nomad: {}"
	m.accepts = m.acceptsToken(n.CallAs, "/v1/acl/token/self")
	m.identities = func() int { return len(n.Tokens(m.t, "tokenjoin "+m.name)) }
}

func nomadClient(m *machine) {
	n := sharedNomad(m.t)
	agent := n.NewClient(m.t, m.Out)
	m.console.Env = n.Env()
	m.mintArgs = []string{"nomad", "--node", m.name}
	m.settings = fmt.Sprintf("nomad: {data_dir: %s, cert_file: %s, key_file: %s}",
		filepath.Join(m.Dir, "data"), n.ClientCert, n.ClientKey)
	m.agent = agent
	m.awaitAgent = func() { agent.AwaitReady(m.t, m.name, "default") }
	m.identities = func() int { return len(n.Nodes(m.t, m.name)) }
}
