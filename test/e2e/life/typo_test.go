//go:build lab

package life_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// twoJoins is a machine with the Vault joins "good" and "typo". Each takes its token from a file, and renders one.
type twoJoins struct {
	*lab.Machine
	vault e2e.VaultCluster
}

func newTwoJoins(t *testing.T) twoJoins {
	m := twoJoins{lab.NewMachine(t), e2e.SharedVault(t)}
	m.Out = ""
	m.configure(t, "", "")
	return m
}

func (m twoJoins) path(parts ...string) string { return filepath.Join(m.Dir, filepath.Join(parts...)) }

// configure ends the config with more. With extra, which is on line 3, the join "typo" also moves.
func (m twoJoins) configure(t *testing.T, extra, more string) {
	join := func(name, folder, extra string) string {
		return fmt.Sprintf("  %s: {%s source: {file: %s}, out: %s, files: [{path: %s, template: %s}]}\n",
			name, extra, m.path(name+".token"), m.path(folder), m.path(folder, "rendered"), folder)
	}
	folder := "typo"
	if extra+more != "" {
		folder = "moved"
	}
	m.GiveConfig(t, "joins:\n"+join("good", "good", "")+join("typo", folder, extra)+more)
}

func (m twoJoins) offer(t *testing.T, name string) e2e.VaultTicket {
	ticket := m.vault.NewTicket(t, "--policy", "web", "--token-ttl", "1h")
	lab.WriteFile(t, m.path(name+".token"), ticket.Line)
	return ticket
}

func (m twoJoins) token(t *testing.T, name string) string {
	return strings.TrimSpace(lab.ReadFile(t, m.path(name, "tokenjoin.token")))
}

// outcomes checks that a run has failed for a mistake, and returns each join's state and renewal.
func outcomes(t *testing.T, result lab.Result, mistake string) map[string]string {
	t.Helper()
	var r struct {
		Joins []struct{ Name, State, Renewal string }
		Error struct{ Message string }
	}
	lab.Must(t, json.Unmarshal([]byte(result.Expect(t, e2e.ExitUsage).Stdout), &r))
	if !strings.Contains(r.Error.Message, mistake) {
		t.Errorf("want the error to have %q from %v", mistake, result)
	}
	all := map[string]string{}
	for _, j := range r.Joins {
		all[j.Name] = strings.TrimSpace(j.State + " " + j.Renewal)
	}
	return all
}

func wantOutcomes(t *testing.T, result lab.Result, mistake, good, typo string) {
	t.Helper()
	if got := outcomes(t, result, mistake); !maps.Equal(got, map[string]string{"good": good, "typo": typo}) {
		t.Errorf("want %q and %q, not %v, from %v", good, typo, got, result)
	}
}

func TestATypoHoldsUpOnlyItsOwnJoin(t *testing.T) {
	t.Parallel()
	m := newTwoJoins(t)
	m.offer(t, "good")
	ticket := m.offer(t, "typo")
	m.configure(t, "ownr: root,", "")
	wantOutcomes(t, m.Check(t, "--json"), "line 3", "ready", "offered")
	wantOutcomes(t, m.Join(t, "--json"), "line 3", "joined", "offered")
	if !ticket.Live(t) || e2e.Exists(m.path("moved")) {
		t.Fatal("a join went ahead with a mistake in its settings")
	}
	m.configure(t, "", "")
	m.Join(t).Expect(t, 0)

	ticket = m.offer(t, "typo")
	before := e2e.ContentsOf(t, m.path("typo"))
	for _, extra := range []string{"ownr: root,", "restart: app,", "after: [absent],", "after: [typo],"} {
		m.configure(t, extra, "")
		wantOutcomes(t, e2e.Tend(t, m.Machine, "renew", "--force"), "line 3", "joined renewed", "joined renewed")
		wantOutcomes(t, m.Join(t, "--json"), "line 3", "joined", "joined")
	}
	wantOutcomes(t, m.Status(t, append(m.Flags, "--json", "--verify")...), "line 3", "joined", "joined")
	if !ticket.Live(t) || !maps.Equal(before, e2e.ContentsOf(t, m.path("typo"))) || e2e.Exists(m.path("moved")) {
		t.Fatal("a join was changed by settings that have a mistake")
	}

	good, typo := m.token(t, "good"), m.token(t, "typo")
	if left := e2e.Tend(t, m.Machine, "leave", "good").Expect(t, 0); !strings.Contains(left.Stderr, "line 3") {
		t.Errorf("want a warning from %v", left)
	}
	left := outcomes(t, e2e.Tend(t, m.Machine, "leave", "typo"), "line 3")
	if left["typo"] != "left" || m.vault.Accepts(t, good) || m.vault.Accepts(t, typo) ||
		e2e.Exists(m.path("typo", "rendered")) {
		t.Errorf("want both joins revoked and removed, after %v", left)
	}
}

func TestConfigThatCannotBeReadLeavesJoinsAsTheyWere(t *testing.T) {
	t.Parallel()
	m := newTwoJoins(t)
	m.offer(t, "good")
	m.offer(t, "typo")
	m.Join(t).Expect(t, 0)
	ticket, before := m.offer(t, "good"), e2e.ContentsOf(t, m.path("typo"))
	goesOn := func(mistake string, flags ...string) {
		t.Helper()
		wantOutcomes(t, m.Join(t, append(flags, "--json")...), mistake, "joined", "joined")
		if flags == nil {
			wantOutcomes(t, e2e.Tend(t, m.Machine, "renew", "--force"), mistake, "joined renewed", "joined renewed")
		}
		if !ticket.Live(t) || !maps.Equal(before, e2e.ContentsOf(t, m.path("typo"))) || e2e.Exists(m.path("moved")) {
			t.Fatalf("%s: a token was spent, or files were changed", mistake)
		}
	}
	for _, more := range []string{"jions: {}\n", "\tother: {}\n", "metadata: {cloud: nimbus}\n"} {
		m.configure(t, "", more)
		goesOn("config.yaml")
	}

	const broken = "#cloud-config\ntokenjoin:\n  joins: {typo: {\n"
	m.configure(t, "", "# moved\n")
	goesOn("user-data", "--user-data", lab.WriteFile(t, m.path("user-data"), broken))

	service := lab.StartMetadata(t, lab.Hetzner, lab.FreeAddress())
	service.Set(broken, nil)
	m.configure(t, "", "metadata: {cloud: hetzner, address: '"+service.Address+"'}\n")
	goesOn("hetzner", "--refresh")

	m.configure(t, "", "# moved\n")
	e2e.InInstance(t, e2e.SharedServer(t, lab.LXD), m.Machine).Set(t, "user.tokenjoin.config", "joins: {typo: {")
	goesOn("user.tokenjoin.config")

	token := m.token(t, "typo")
	wantOutcomes(t, e2e.Tend(t, m.Machine, "leave", "--all"), "user.tokenjoin.config", "left", "left")
	if m.vault.Accepts(t, token) {
		t.Error("a join that was left still works")
	}
}

func TestATypoInASourceKeepsItsTokenFromAnotherJoin(t *testing.T) {
	t.Parallel()
	m, ticket := lab.NewMachine(t), e2e.SharedVault(t).NewTicket(t, "--policy", "web")
	m.Out = ""
	e2e.InInstance(t, e2e.SharedServer(t, lab.LXD), m).Set(t, "user.tokenjoin.token", ticket.Line)
	m.GiveConfig(t, "joins: {web: {sorce: {lxd: user.tokenjoin.token}}}")
	if got := outcomes(t, m.Join(t, "--json"), "sorce"); got["default"] != "offered" || !ticket.Live(t) {
		t.Errorf("the token was spent as the join default: %v", got)
	}
}
