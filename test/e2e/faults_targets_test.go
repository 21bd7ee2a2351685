package e2e_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var fragileTargets = map[string]func(*testing.T) fragile{
	"lxd":    func(t *testing.T) fragile { return fragileLXD{lab.StartServer(t, lab.LXD), t} },
	"incus":  func(t *testing.T) fragile { return fragileLXD{lab.StartServer(t, lab.Incus), t} },
	"consul": func(t *testing.T) fragile { return fragileConsul{consulTarget{startConsul(t, 1)}, t} },
	"nomad":  func(t *testing.T) fragile { return fragileNomad{startNomadCluster(t, lab.NomadOptions{}), t} },
	"vault": func(t *testing.T) fragile {
		v := vaultCluster{lab.StartVault(t, lab.VaultOptions{OnDisk: true})}
		return fragileVault{vaultTarget{v, []string{"--policy", v.NewPolicy(t, "secret/data/app")}}, t}
	},
}

type fragileLXD struct {
	server *lab.Server
	owner  *testing.T
}

func (l fragileLXD) address() string   { return l.server.Address }
func (l fragileLXD) crash()            { l.server.Stop() }
func (l fragileLXD) revive(*testing.T) { l.server.Start(l.owner) }
func (fragileLXD) forgetsTokens()      {}

func (l fragileLXD) mint(t *testing.T, address string) ticket {
	return fragileLXDTicket{lxdTicket{lxdTarget{store: l.server}, l.server.Mint(t).At(address)}, l.server}
}

type fragileLXDTicket struct {
	lxdTicket
	server *lab.Server
}

func (k fragileLXDTicket) revoke(t *testing.T) { k.server.Revoke(t, k.token.Name) }

// use does without the stock client, which takes longer to start than a join takes.
func (k fragileLXDTicket) use(t *testing.T, out string) {
	t.Helper()
	pair := installedPair(t, out)
	if trusted := k.server.Certificates(t, k.token.Name); !slices.Contains(trusted, pair.Fingerprint(t)) {
		t.Fatalf("the installed certificate is not among %v", trusted)
	}
	if answer := k.server.CallAs(t, pair, http.MethodGet, "/1.0/instances", nil); answer.HTTPStatus != http.StatusOK {
		t.Fatalf("the installed key does not work: %s", answer.Error)
	}
}

type fragileConsul struct {
	consulTarget
	owner *testing.T
}

func (c fragileConsul) crash() { c.Servers[0].Stop() }

func (c fragileConsul) revive(t *testing.T) {
	c.Servers[0].Start(c.owner)
	c.AwaitReady(t)
}

func (k consulTicket) revoke(t *testing.T) {
	for _, token := range k.cluster.Tokens(t, func(token lab.ConsulToken) bool {
		return len(token.NodeIdentities) > 0 && token.NodeIdentities[0].NodeName == k.node ||
			len(token.Policies) > 0 && strings.Contains(token.Policies[0].Name, k.id)
	}) {
		k.cluster.Call(t, http.MethodDelete, "/v1/acl/token/"+token.AccessorID, nil, nil)
	}
}

type fragileVault struct {
	vaultTarget
	owner *testing.T
}

func (v fragileVault) crash()            { v.Servers[0].Stop() }
func (v fragileVault) revive(*testing.T) { v.Revive(v.owner) }

// No question that the tests put to Vault slows down with the number of its tokens.
func (vaultTicket) revoke(*testing.T) {}

// fragileNomad has no ledger in front of it, which would hide a crash or a partition from the machine.
type fragileNomad struct {
	nomadCluster
	owner *testing.T
}

func (fragileNomad) hasWindow()        {}
func (n fragileNomad) address() string { return n.Servers[0].HTTPS() }
func (n fragileNomad) crash()          { n.Servers[0].Stop() }

func (n fragileNomad) revive(t *testing.T) {
	n.Servers[0].Start(n.owner)
	n.AwaitReady(t)
}

func (n fragileNomad) mint(t *testing.T, address string) ticket {
	name := lab.UniqueName("runner")
	line := n.Mint(t, "--policy", n.policy, "--name", name, "--address", address)
	return &fragileNomadTicket{cluster: n.nomadCluster, name: name, line: line, oneTime: parseNomadTicket(t, line).Secret.Reveal()}
}

// fragileNomadTicket learns whether it is live by spending itself, so it may be asked only once a join is over.
type fragileNomadTicket struct {
	cluster             nomadCluster
	name, line, oneTime string
	exchanged           int // the status of that request
}

func (k *fragileNomadTicket) text() string      { return k.line }
func (k *fragileNomadTicket) secrets() []string { return []string{k.line, k.oneTime} }

func (k *fragileNomadTicket) live(t *testing.T) bool {
	if k.exchanged == 0 {
		k.exchanged = k.cluster.CallAs(t, "", http.MethodPost, nomadExchangePath, map[string]string{"OneTimeSecretID": k.oneTime}).Status
	}
	return k.exchanged != http.StatusForbidden
}

// The ACL token is made with the ticket, and counts once the ticket has given it up.
func (k *fragileNomadTicket) grants(t *testing.T) int {
	if k.live(t) {
		return 0
	}
	return len(k.cluster.Tokens(t, "tokenjoin "+k.name))
}

func (k *fragileNomadTicket) use(t *testing.T, out string) {
	t.Helper()
	k.cluster.wantTokenOf(t, k.name, out)
}

func (k *fragileNomadTicket) revoke(t *testing.T) {
	for _, token := range k.cluster.Tokens(t, "tokenjoin "+k.name) {
		k.cluster.Call(t, http.MethodDelete, "/v1/acl/token/"+token.AccessorID, nil, nil)
	}
}
