package machine_test

import (
	"errors"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

func TestLookupAccount(t *testing.T) {
	for owner, want := range map[string]disk.Owner{
		"root": {}, "0": {}, "root:": {}, "root:54321": {GID: 54321}, "54321": {UID: 54321, GID: 54321},
		"54321:root": {UID: 54321},
	} {
		if got, err := machine.LookupAccount(owner); err != nil || got.Owner != want ||
			(got.Home != "") != (want.UID == 0) {
			t.Errorf("%s: %+v, %v", owner, got, err)
		}
	}
	for _, owner := range []string{"no-such-user", "root:no-such-group", ":root", "-1", "4294967295", "0:4294967295"} {
		if _, err := machine.LookupAccount(owner); !errors.Is(err, machine.ErrNoAccount) {
			t.Errorf("%s: %v", owner, err)
		}
	}
}

func TestOnlyAnIdThatBothHaveTellsACopy(t *testing.T) {
	original := machine.Identity{}
	original.Add("machine-id", "one")
	original.Add("platform", "only known here")
	for value, differs := range map[string]bool{"one\n": false, "": false, "uninitialized\n": false, "two": true} {
		other := machine.Identity{}
		other.Add("machine-id", value)
		if (original.Compare(other) == machine.Copy) != differs || original.Compare(other) != other.Compare(original) {
			t.Errorf("%q: want %v", value, differs)
		}
	}
}

func TestAnInstanceThatKeepsAMACAddressIsTheSame(t *testing.T) {
	instance := func(id string, addresses ...string) machine.Identity {
		identity := machine.Identity{}
		identity.Add("machine-id", "shared with its copies")
		identity.Add("lxd", id)
		identity.AddHardware(addresses)
		return identity
	}
	joined := instance("one", "mac-a")
	for name, c := range map[string]struct {
		now  machine.Identity
		want machine.Match
	}{
		"unchanged":                     {instance("one", "mac-a"), machine.Same},
		"with a second device":          {instance("two", "mac-a", "mac-b"), machine.Same},
		"copied, or with a new device":  {instance("two", "mac-b"), machine.Unsure},
		"on a host that tells no MAC":   {instance("two"), machine.Unsure},
		"with a new MAC and the old id": {instance("one", "mac-b"), machine.Same},
	} {
		if got := c.now.Compare(joined); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	// The first device may go once the second is on record.
	second := instance("two", "mac-a", "mac-b")
	if updated := joined.Updated(second); instance("three", "mac-b").
		Compare(updated) != machine.Same || updated.Lacks(second) {
		t.Errorf("updated to %v", updated)
	}
}
