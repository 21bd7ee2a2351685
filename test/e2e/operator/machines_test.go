//go:build lab

package operator_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// desk is an operator of one Consul or Nomad cluster.
type desk struct {
	kind string
	env  []string
}

// outcome is what list, revoke or sweep has printed.
type outcome struct {
	Machines []operator.Machine
	Joins    []operator.Join
	operator.Revocation
}

func (d desk) with(env ...string) desk { return desk{d.kind, slices.Concat(d.env, env)} }

func (d desk) exec(t *testing.T, verb string, args ...string) lab.Result {
	t.Helper()
	cmd := exec.Command(lab.Binary(), append([]string{verb, d.kind, "--json"}, args...)...)
	cmd.Env = d.env
	return lab.Exec(t, cmd)
}

func (d desk) run(t *testing.T, exit int, verb string, args ...string) (out outcome) {
	t.Helper()
	lab.Must(t, json.Unmarshal([]byte(d.exec(t, verb, args...).Expect(t, exit).Stdout), &out))
	return out
}

func (d desk) rows(t *testing.T, name string) []operator.Machine {
	t.Helper()
	return slices.DeleteFunc(d.run(t, 0, "list").Machines, func(m operator.Machine) bool { return m.Name != name })
}

// await polls until a name has these rows. Each is a state and a method, and then "?" if a reason is given.
func (d desk) await(t *testing.T, name string, want ...string) (rows []operator.Machine) {
	t.Helper()
	lab.Eventually(t, func() error {
		var got []string
		rows = d.rows(t, name)
		for _, m := range rows {
			got = append(got, string(m.State)+" "+m.Method+strings.Repeat("?", min(1, len(m.Reason))))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("want %q for %s, got %+v", want, name, rows)
		}
		return nil
	})
	return rows
}

// trusted sweeps, and names the machines that are gone and keep their credentials.
func (d desk) trusted(t *testing.T, flags ...string) (names []string) {
	t.Helper()
	for _, row := range d.run(t, 0, "sweep", flags...).Joins {
		if row.Trusted {
			names = append(names, row.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (d desk) awaitTrusted(t *testing.T, want []string, flags ...string) {
	t.Helper()
	lab.Eventually(t, func() error {
		if got := d.trusted(t, flags...); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("want %v left trusted, got %v", want, got)
		}
		return nil
	})
}

// leave gives up a join, and returns the name in the revocation that the operator is told of.
func (d desk) leave(t *testing.T, m *lab.Machine) string {
	t.Helper()
	result := e2e.Tend(t, m, "leave", "default").Expect(t, 0)
	match := regexp.MustCompile("`tokenjoin revoke " + d.kind + " (\\S+)`").FindStringSubmatch(result.Stdout)
	if match == nil {
		t.Fatalf("no revocation is named by %v", result)
	}
	return match[1]
}

// revokeByFits has the first write of a revocation refused, then the second, and so on until one run gets through.
func (d desk) revokeByFits(
	t *testing.T, front func(lab.T, func(http.ResponseWriter, *http.Request) bool) string, variable, name string,
) {
	t.Helper()
	var left atomic.Int32
	through := d.with(variable + "=https://" + front(t, func(w http.ResponseWriter, r *http.Request) bool {
		refuse := r.Method != http.MethodGet && left.Add(-1) == 0
		if refuse {
			w.WriteHeader(http.StatusBadRequest)
		}
		return refuse
	}))
	for step := int32(1); ; step++ {
		left.Store(step)
		result := through.exec(t, "revoke", name)
		if left.Load() > 0 {
			result.Expect(t, 0)
			return
		}
		result.Expect(t, e2e.ExitRefused)
	}
}

func wantSame(t *testing.T, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: want %q, got %q", what, want, got)
	}
}
