package main

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func demoLXD(t lab.T) {
	const key = "user.tokenjoin.token"

	say("Starting a real LXD in private namespaces. It is gone when the demo ends.")
	server := lab.StartServer(t, lab.LXD)
	instance, guest := server.NewInstanceIn(t, "default", "web"), lab.NewMachine(t)
	say("No container can boot here, so a stand-in serves the guest socket of the instance \"web\".")

	say("The operator mints a token and puts it in the instance's config.")
	show(t, "host$ tokenjoin mint lxd --instance web", 0, server.NewOperator(t).
		Command("mint", "lxd", "--instance", "web"))
	token := instance.Get(t, key)

	say("The instance joins, and stock lxc works with what was written.")
	guest.Flags = []string{"--lxd-socket", instance.Socket}
	show(t, "web$ tokenjoin", 0, guest.JoinCommand())
	if list := show(t, "web$ lxc list -c nst", 0,
		server.Client(t, guest.Out, "list", "-c", "nst")); !strings.Contains(list, "web") {
		t.Fatalf("lxc does not list the instance")
	}

	say("The key is gone from the instance's config.")
	if left := show(t, "host$ lxc config get web "+key, 0,
		server.AdminCommand(t, "config", "get", "web", key)); strings.TrimSpace(left) != "" {
		t.Fatalf("the token was not erased")
	}

	say("Running it again is safe.")
	show(t, "web$ tokenjoin", 0, guest.JoinCommand())

	say("Another machine with a copy of the token is refused.")
	other := lab.NewMachine(t)
	other.GiveToken(t, token)
	show(t, "other$ tokenjoin join --token-file token", 4, other.JoinCommand())
}
