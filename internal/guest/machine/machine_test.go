package machine_test

import (
	"errors"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

func TestLookupAccount(t *testing.T) {
	for owner, want := range map[string]disk.Owner{
		"root": {}, "0": {}, "root:": {}, "root:54321": {GID: 54321}, "54321": {UID: 54321, GID: 54321}, "54321:root": {UID: 54321},
	} {
		if got, err := machine.LookupAccount(owner); err != nil || got.Owner != want || (got.Home != "") != (want.UID == 0) {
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
		if original.Differs(other) != differs || other.Differs(original) != differs {
			t.Errorf("%q: want %v", value, differs)
		}
	}
}
