//go:build lab

package life_test

import (
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

const instanceIDKey = "volatile.cloud-init.instance-id"

// addNIC gives an instance a network device. A daemon makes up its address at the first start, which the lab's
// instances never have, so the test stores one where the daemon would.
func addNIC(t *testing.T, s *lab.Server, instance *lab.Instance, name, address string) {
	t.Helper()
	s.Admin(t, "config", "device", "add", instance.Name, name, "nic", "nictype=p2p", "name="+name)
	instance.Set(t, "volatile."+name+".hwaddr", address)
}

func TestLXDChangedInstanceIsRenewedAndItsCopyIsNot(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance := e2e.InInstance(t, s, m)
		addNIC(t, s, instance, "eth0", "00:16:3e:00:00:01")
		token, _ := joinLXD(t, s, m)
		for what, change := range map[string]func(){
			"a new NIC":     func() { addNIC(t, s, instance, "eth1", "00:16:3e:00:00:02") },
			"new user-data": func() { instance.Set(t, "cloud-init.user-data", "#cloud-config\n{}\n") },
			"a new name":    func() { e2e.HostOf(t, s).Rename(t, instance) },
		} {
			before := instance.Get(t, instanceIDKey)
			if change(); instance.Get(t, instanceIDKey) == before {
				t.Fatalf("%s has left the instance's id as it was", what)
			}
			e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		}

		// From here on the machine's disk is that of the copy.
		name := lab.UniqueName("copy")
		s.Admin(t, "copy", instance.Name, name)
		instance.Name = name
		if got := instance.Get(t, "volatile.eth0.hwaddr"); got == "00:16:3e:00:00:01" {
			t.Fatal("the copy has the original's MAC address")
		}
		instance.Set(t, "volatile.eth0.hwaddr", "00:16:3e:00:00:03")
		pair := e2e.InstalledPair(t, m.Out)
		e2e.WantFailure(t, e2e.Tend(t, m, "renew"), e2e.ExitLocal, "--adopt")
		e2e.Tend(t, m, "renew", "--force").Expect(t, e2e.ExitLocal)
		if e2e.WantTrusted(t, s, token, m.Out); e2e.InstalledPair(t, m.Out) != pair {
			t.Fatal("the copy has renewed the original's certificate")
		}

		fresh, _ := joinLXD(t, s, m)
		e2e.WantTrusted(t, s, fresh, m.Out)
		if got := s.Certificates(t, token.Name); len(got) != 1 || got[0] != pair.Fingerprint(t) {
			t.Errorf("after the copy's own join, the original has %v", got)
		}
	})
}

func TestLXDChangedInstanceWithNoNICIsAdopted(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance := e2e.InInstance(t, s, m)
		token, _ := joinLXD(t, s, m)
		e2e.HostOf(t, s).Rename(t, instance)
		e2e.WantFailure(t, e2e.Tend(t, m, "renew"), e2e.ExitLocal, "--adopt")
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--adopt"), "not-due")
		e2e.WantRenewal(t, e2e.Tend(t, m, "renew", "--force"), "renewed")
		e2e.WantTrusted(t, s, token, m.Out)
	})
}
