//go:build lab

package lxd_test

import (
	"slices"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDRenamedInstanceKeepsItsClientAndFreesItsName(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		first := h.NewInstance(t)
		name := first.Name
		pair := joinByHand(t, h, first, "--projects=default")
		created := look(t, h, name).InstanceCreated
		h.Rename(t, first)
		again := h.RunMint(t, "--instance", first.Name, "--projects=default", "--json").Expect(t, 0)
		if h.WantNothingFor(t, first.Name); parseLXDMint(t, again).State != "joined" {
			t.Errorf("want joined from %v", again)
		}

		// A stranger has the name that the client would take.
		h.Redeem(t, e2e.NewPair(t), h.MintFor(t, first.Name))
		second := h.NewInstanceIn(t, "default", name)
		h.MintInto(t, second, "--replace", "--restricted=false")
		wantClient(t, h, first.Name+"-2", pair, "default")
		if now, err := h.Operator(t).Renamed(t.Context(), name, created); err != nil || now != first.Name+"-2" {
			t.Errorf("got %q, %v", now, err)
		}

		// This one is renamed while its token is pending.
		h.Rename(t, second)
		h.WantRights(t, h.MintInto(t, h.NewInstanceIn(t, "default", name), "--projects=default"), "default")
		token := lab.ParseToken(t, second.Get(t, e2e.TokenKey))
		if h.WantRights(t, token); token.Name != second.Name {
			t.Errorf("got %+v", token)
		}
	})
}

func TestLXDCopyLeavesAPendingTokenToTheOriginal(t *testing.T) {
	onEachHost(t, func(t *testing.T, h e2e.LXDHost) {
		original := h.NewInstance(t)
		h.Admin(t, "config", "device", "add", original.Name, "eth0", "nic", "nictype=p2p", "name=eth0")
		token := h.MintInto(t, original)
		twin := original.Copy(t)
		lab.NewMachine(t).Join(t, "--lxd-socket", twin.Socket).Expect(t, e2e.ExitUsage)
		h.WantOnlyToken(t, token)
		e2e.WantTrusted(t, h.Server, h.MintInto(t, twin), bootInstance(t, twin).Out)

		h.Rename(t, original)
		original.Set(t, "user.user-data", "#cloud-config\n")
		e2e.WantTrusted(t, h.Server, token, bootInstance(t, original).Out)
	})
}

// With no network device a guest cannot tell that it is a copy, just as one of the first release cannot.
func TestLXDOriginalGetsAnotherTokenWhenACopyHasSpentIts(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h e2e.LXDHost) {
		for _, c := range []struct {
			projects []string
			cure     func(*lab.Instance)
		}{
			{[]string{"default"}, func(i *lab.Instance) { h.WantSweep(t, map[string]string{i.Name: "pending"}) }},
			{[]string{h.NewProject(t)}, func(i *lab.Instance) { h.MintInto(t, i) }},
		} {
			original := h.NewInstance(t)
			h.MintInto(t, original, "--projects", c.projects[0])
			twin := original.Copy(t)
			guest := lab.NewMachine(t)
			guest.Join(t, "--lxd-socket", twin.Socket)
			if !slices.Contains(c.projects, "default") { // it could not erase the token, so only its having run tells
				twin.NoteStart(t)
			}
			if got := look(t, h, original.Name); got.State != operator.Orphaned || got.Reason == "" {
				t.Fatalf("got %+v", got)
			}
			c.cure(original)
			h.WantRights(t, lab.ParseToken(t, original.Get(t, e2e.TokenKey)), c.projects...)
			if trusts(t, h, e2e.InstalledPair(t, guest.Out)) {
				t.Error("one token has let in two clients")
			}
		}

		// A wait does not take the copy for the machine that it is waiting for.
		original := h.NewInstance(t)
		run := h.Await(t, original)
		bootInstance(t, original.Copy(t))
		run.Wait(t).Expect(t, e2e.ExitRefused)
		h.WantNothingFor(t, original.Name)
	})
}
