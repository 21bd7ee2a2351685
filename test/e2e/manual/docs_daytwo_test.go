//go:build lab

package manual_test

import (
	"slices"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// keepsWorking runs an example on the host, and then the timer's command in maas, whose lxc must work.
func keepsWorking(words ...string) func(*world, string) {
	return func(w *world, script string) {
		onHost(words...)(w, script)
		w.run(w.guests["maas"], "tokenjoin renew; lxc list")
	}
}

// showsTable checks that a command prints a table with the example's heading.
func showsTable(command string) func(*world, string) {
	return func(w *world, table string) {
		heading, _, _ := strings.Cut(table, "\n")
		w.wantIn(strings.Join(strings.Fields(w.run(w.host, command)), " "), strings.Join(strings.Fields(heading), " "))
	}
}

var dayTwo = walk{
	func(w *world) {
		w.startLXD("maas", "web-1", "builder")
		w.startConsul(lab.ConsulOptions{})
		w.run(w.host, `lxc project create maas; lxc project create ci
			tokenjoin mint lxd --instance maas --projects maas
			tokenjoin mint consul --node web-1 --instance web-1`)
		w.run(w.guests["maas"], "tokenjoin")
		w.run(w.guests["web-1"], "tokenjoin")
		w.run(w.host, "tokenjoin sweep")
	},
	[]walkStep{
		{"docs/day-two.md: tokenjoin list", onHost("projects=maas", "node=web-1")},
		{"docs/day-two.md: KIND", showsTable("tokenjoin list")},
		{"help list: tokenjoin list", onHost("maas", "web-1")},
		{"help list: tokenjoin list consul", onHost(`"name": "web-1"`)},
		{"docs/day-two.md: tokenjoin mint lxd --instance maas --projects maas,ci", func(w *world, script string) {
			keepsWorking()(w, script)
			w.run(w.guests["maas"], "lxc list --project ci")
		}},
		{"help mint lxd: tokenjoin mint lxd --instance maas --projects maas,ci", keepsWorking()},
		{"help renew: tokenjoin renew --due-only", inGuest("maas", "due")},
		{"help join: tokenjoin join --watch", func(w *world, script string) {
			watcher := w.start(w.guests["maas"], "exec "+script)
			w.run(w.host, "tokenjoin mint lxd --instance maas --rotate --wait")
			watcher.Signal(w, syscall.SIGTERM)
			watcher.Wait(w).Expect(w, 0)
		}},
		{"docs/mint.md: NAME", showsTable("tokenjoin announce lxd --dry-run")},
		// The lab puts the server's own address into an example, and the rotation has told the guest of that.
		{"help announce: tokenjoin announce lxd maas", keepsWorking("unchanged")},
		{"help announce: tokenjoin announce lxd", keepsWorking("unchanged")},
		{"docs/day-two.md: lxc config set", func(w *world, script string) {
			w.run(w.host, "tokenjoin announce lxd --server-addresses")
			w.lxd.Address = lab.FreeAddress()
			keepsWorking("told")(w, strings.Replace(script, "10.0.0.2:8443", w.lxd.Address, 1))
		}},
		{"docs/day-two.md: tokenjoin mint lxd --instance maas --rotate", func(w *world, script string) {
			before, host := w.lxd.Certificates(w, "maas"), w.start(w.host, script)
			w.boot(host, "maas", e2e.TokenKey, "lxd")
			w.boot(host, "web-1", consulKey, "consul")
			host.Wait(w).Expect(w, 0)
			if after := w.lxd.Certificates(w, "maas"); len(after) != 1 || slices.Equal(after, before) {
				w.Errorf("the rotation has left %v in the place of %v", after, before)
			}
			w.wantJoined(w.guests["web-1"], "consul")
		}},
		{"help revoke: tokenjoin revoke lxd maas", func(w *world, script string) {
			onHost("done")(w, script)
			w.start(w.guests["maas"], "tokenjoin renew").Wait(w).Expect(w, 4)
			keepsWorking()(w, "tokenjoin mint lxd --instance maas --projects maas")
		}},
		{"docs/day-two.md: tokenjoin revoke lxd", keepsWorking("done")},
		{"help revoke: tokenjoin revoke consul", onHost("to do")},
		{"docs/day-two.md: tokenjoin revoke consul", func(w *world, script string) {
			onHost("to do", "done")(w, script)
			w.start(w.guests["web-1"], "tokenjoin status --verify").Wait(w).Expect(w, 4)
		}},
		{"docs/day-two.md: tokenjoin mint lxd --instance builder", func(w *world, script string) {
			w.instances["builder"].Set(w, e2e.TokenKey, w.lxd.MintFor(w, "builder").Text())
			w.run(w.guests["builder"], "tokenjoin")
			w.wantIn(w.run(w.host, script+"tokenjoin list lxd"), "builder")
		}},
		{"docs/day-two.md: tokenjoin sweep", func(w *world, script string) {
			w.run(w.host, "lxc delete builder")
			if w.run(w.host, script); len(w.lxd.Certificates(w, "builder")) > 0 {
				w.Errorf("the deleted instance is still trusted")
			}
		}},
		// The guest's socket goes by the instance's name, so from here on it stands for the copy.
		{"docs/day-two.md: lxc move", func(w *world, script string) {
			original := w.lxd.Certificates(w, "maas")
			keepsWorking()(w, script)
			if copied := w.lxd.Certificates(w, "maas"); len(copied) != 1 || slices.Equal(copied, original) {
				w.Errorf("the copy has %v, and the original had %v", copied, original)
			}
			if kept := w.lxd.Certificates(w, "maas-old"); !slices.Equal(kept, original) {
				w.Errorf("the renamed instance has %v, and had %v", kept, original)
			}
		}},
	},
}
