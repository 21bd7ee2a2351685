//go:build vm

package vm_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/vm"
	"github.com/tokenjoin/tokenjoin/test/vm/remote"
)

const tokenKey = "user.tokenjoin.token"

// launch starts a container that has tokenjoin on its path.
func launch(t *testing.T, spec vm.Spec) *vm.Container {
	t.Helper()
	c := guest.Create(t, spec)
	c.LXC(t, "config", "device", "add", c.Name, "tokenjoin", "disk",
		"source="+packagedBinary(t), "path=/usr/local/bin/tokenjoin", "readonly=true")
	c.Boot(t)
	return c
}

// mint returns a new token for a client of that name.
func mint(t *testing.T, name string, flags ...string) string {
	t.Helper()
	words := strings.Fields(guest.Must(t,
		slices.Concat([]string{"lxc", "config", "trust", "add", "--name", name}, flags)...))
	return words[len(words)-1]
}

// newProject makes a project that shares the default one's images and profiles.
func newProject(t *testing.T, name string) {
	t.Helper()
	guest.Must(t, "lxc", "project", "create", name, "-c", "features.images=false", "-c", "features.profiles=false")
	t.Cleanup(func() { guest.Must(t, "lxc", "project", "delete", name) })
}

// trusted counts the host's certificates that have one of the names.
func trusted(t *testing.T, names ...string) int {
	t.Helper()
	var certificates []struct{ Name string }
	guest.Query(t, "/1.0/certificates?recursion=1", &certificates)
	count := 0
	for _, certificate := range certificates {
		if slices.Contains(names, certificate.Name) {
			count++
		}
	}
	return count
}

// live reports whether the host would still accept a token for that name.
func live(t *testing.T, name string) bool {
	t.Helper()
	return strings.Contains("\n"+guest.Must(t, "lxc", "config", "trust", "list-tokens", "--format", "csv"),
		"\n"+name+",")
}

// seesItself checks that lxc in the container lists the host's instances. The
// arguments are a command to run lxc under.
func seesItself(t *testing.T, c *vm.Container, under ...string) {
	t.Helper()
	list := c.Must(t, slices.Concat(under, []string{"lxc", "list", "--format", "csv", "--columns", "ns"})...)
	contains(t, "lxc list in the container", list, c.Name+",RUNNING")
}

// onlyRemoved checks that the instance is as it was before, less the keys.
func onlyRemoved(t *testing.T, c *vm.Container, before vm.Instance, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if _, ok := before.Config[key]; !ok {
			t.Fatalf("%s was not set to begin with", key)
		}
		delete(before.Config, key)
	}
	equal(t, "the instance", c.Instance(t), before)
}

type joinReport struct {
	Name, Kind, State string
	Files             []string
	Copies            []copyReport
}

type copyReport struct{ Place, State, Reason, Command string }

// joins reads the output of a --json run that has to have succeeded.
func joins(t *testing.T, result remote.Result, names ...string) map[string]joinReport {
	t.Helper()
	var report struct {
		Joins []joinReport
		Error *struct{ Message string }
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Code != 0 || report.Error != nil {
		t.Fatalf("tokenjoin: exit %d (JSON error: %v)\n%s%s", result.Code, err, result.Stdout, result.Stderr)
	}
	byName := map[string]joinReport{}
	for _, join := range report.Joins {
		byName[join.Name] = join
	}
	for _, name := range names {
		if byName[name].Kind != "lxd" || len(report.Joins) != len(names) {
			t.Fatalf("want the LXD joins %q, got %s", names, result.Stdout)
		}
	}
	return byName
}

// onlyCopy returns the join's one copy of the token, which has to be in state.
func (j joinReport) onlyCopy(t *testing.T, state string) copyReport {
	t.Helper()
	if len(j.Copies) != 1 || j.Copies[0].State != state {
		t.Fatalf("join %s: want one copy that is %s, got %+v", j.Name, state, j.Copies)
	}
	return j.Copies[0]
}
