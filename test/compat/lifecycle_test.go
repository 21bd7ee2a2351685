//go:build lab

package compat_test

import (
	"os"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// eachKind runs a parallel test for each of the named kinds.
func eachKind(t *testing.T, names []string, test func(t *testing.T, kind string)) {
	for _, kind := range names {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

var everyKind = []string{
	"lxd instance", "lxd restricted", "incus", "consul ticket", "consul login", "consul auto_config",
	"vault token", "vault approle", "vault kv", "vault jwt", "vault jwt again", "nomad token", "nomad client",
}

func TestFromMintToLeave(t *testing.T) {
	t.Parallel()
	eachKind(t, everyKind, func(t *testing.T, kind string) {
		compare(t, func(tr *trial) {
			m := tr.newMachine(kind)
			m.mintWith(m.mint)
			if m.mintArgs != nil && m.instance == nil {
				inspect := m.join.command(m.t, m.Machine, "inspect", "--json", m.path("given/token"))
				m.run("inspect", inspect).Expect(m.t, 0)
			}
			m.do(m.join, "status").Expect(m.t, 0)
			m.do(m.join, "check").Expect(m.t, 0)
			m.joinWith(m.join)
			first := m.observeState()

			// The next boot, and the timer, change nothing and restart nothing.
			m.do(m.guest, "status").Expect(m.t, 0)
			m.do(m.guest, "join").Expect(m.t, 0)
			m.do(m.guest, "renew").Expect(m.t, 0)
			m.wantWorking()
			m.observeState()
			m.observe("the hook's runs", m.hookLog())

			m.do(m.guest, "renew", "--force").Expect(m.t, 0)
			m.wantWorking()
			renewed := m.observeState(first)
			m.observe("the hook's runs", m.hookLog())

			m.stopAgent()
			m.do(m.guest, "leave").Expect(m.t, 0)
			m.observeState(first, renewed)
			m.do(m.guest, "status").Expect(m.t, 0)
		}, upgraded, newGuest, oldGuest)
	})
}

// Here the first command to meet the released journal is one that has to find everything in it.
func TestFirstCommandAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	commands := map[string]func(*machine){
		"reset": func(m *machine) { m.do(m.guest, "reset").Expect(m.t, 0) },
		"leave": func(m *machine) { m.do(m.guest, "leave").Expect(m.t, 0) },
		"join with the files lost": func(m *machine) {
			lab.Must(m.t, os.RemoveAll(m.Out))
			lab.Must(m.t, os.RemoveAll(m.path("rendered")))
			m.do(m.guest, "join").Expect(m.t, 0)
			m.wantWorking()
		},
	}
	names := []string{"lxd", "consul ticket", "consul login", "vault approle", "vault kv", "vault jwt", "nomad token"}
	eachKind(t, names, func(t *testing.T, kind string) {
		for name, command := range commands {
			t.Run(name, func(t *testing.T) {
				compare(t, func(tr *trial) {
					m := tr.newMachine(kind)
					m.mintWith(released)
					m.joinWith(released)
					first := m.observeState()
					command(m)
					m.observeState(first)
					m.do(m.guest, "status").Expect(m.t, 0)
				}, upgraded)
			})
		}
	})
}

// A machine that has left must not log in by itself, nor take its spent token for a fresh one.
func TestLeftBeforeAnUpgrade(t *testing.T) {
	t.Parallel()
	eachKind(t, []string{"lxd restricted", "vault jwt", "nomad token"}, func(t *testing.T, kind string) {
		compare(t, func(tr *trial) {
			m := tr.newMachine(kind)
			m.mintWith(released)
			token := m.files()["given/token"]
			m.joinWith(released)
			m.do(released, "leave").Expect(m.t, 0)
			if token != "" {
				m.GiveToken(m.t, token)
			}
			m.do(m.guest, "join", "--if-present").Expect(m.t, 0)
			m.do(m.guest, "leave").Expect(m.t, 0)
			m.observeState()
		}, upgraded)
	})
}
