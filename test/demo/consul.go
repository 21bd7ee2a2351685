package main

import (
	"os"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func demoConsul(t lab.T) {
	say("Starting three real Consul servers, with default-deny ACLs, TLS and gossip encryption.")
	cluster, guest := lab.StartConsul(t, lab.ConsulOptions{}), lab.NewMachine(t)

	say("The operator mints a ticket for the node \"web\".")
	ticket := show(t, "operator$ tokenjoin mint consul --node web --gossip-key-file gossip.key", 0,
		cluster.Tokenjoin("mint", "consul", "--node", "web", "--gossip-key-file", cluster.GossipKeyFile))

	say("The new machine has the ticket and nothing else: no CA, gossip key, ACL token or address.")
	path := guest.GiveToken(t, ticket)
	show(t, "web$ tokenjoin join --token-file ticket", 0, guest.JoinCommand())
	if _, err := os.Stat(path); err == nil {
		t.Fatalf("the ticket was not erased")
	}

	say("A stock agent starts from the files that were written.")
	agent := cluster.NewAgent(t, guest.Out)
	agent.Start(t)
	agent.AwaitMember(t, "web")
	if members := show(t, "operator$ consul members", 0, cluster.AdminCommand(t, "members")); !strings.Contains(members,
		"web") {
		t.Fatalf("consul does not list the node")
	}
	show(t, "web$ tokenjoin status --verify", 0, guest.Command("status", "--verify", "--state-dir", guest.State))

	say("Another machine with a copy of the ticket is refused.")
	other := lab.NewMachine(t)
	other.GiveToken(t, ticket)
	show(t, "other$ tokenjoin join --token-file ticket", 4, other.JoinCommand())
}
