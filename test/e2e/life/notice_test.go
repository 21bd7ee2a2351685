//go:build lab

package life_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func timer(t *testing.T, m *lab.Machine, args ...string) lab.Result {
	t.Helper()
	return e2e.Tend(t, m, "renew", args...)
}

// wantHealthy runs the timer, which must write nothing, and a boot, which must make no connection either.
func wantHealthy(t *testing.T, m *lab.Machine) {
	t.Helper()
	for verb, allowed := range map[string][]string{"renew": {"send", "connect"}, "join": {"send"}} {
		run := lab.Trace{}.Run(t, e2e.Tending(m, verb))
		if slices.ContainsFunc(run.Steps, func(s lab.Step) bool { return !slices.Contains(allowed, s.Call) }) ||
			e2e.OnlyJoin(t, run.Expect(t, 0)).State != "joined" || strings.Contains(run.Stderr, "warning") {
			t.Errorf("the steps %v from %v", run.Steps, run.Result)
		}
	}
}

// wantRejected runs the timer, after which every command must fail, with the same time.
func wantRejected(t *testing.T, m *lab.Machine) {
	t.Helper()
	var since time.Time
	for _, command := range []string{"renew", "join", "check", "status", "status --verify", "renew --due-only"} {
		args := strings.Fields(command)
		result := e2e.Tend(t, m, args[0], args[1:]...)
		e2e.WantFailure(t, result, e2e.ExitRefused)
		var r struct {
			Joins []struct {
				State string
				Since time.Time `json:"rejected_since"`
			}
		}
		if lab.Must(t, json.Unmarshal([]byte(result.Stdout), &r)); since.IsZero() {
			since = r.Joins[0].Since
		}
		if j := r.Joins[0]; j.State != "rejected" || since.IsZero() || !j.Since.Equal(since) {
			t.Fatalf("want it rejected since %v from %v", since, result)
		}
	}
}

// wantRestored spoils a credential's file in each way. A boot sees most of them, with no connection.
func wantRestored(t *testing.T, m *lab.Machine, name string) {
	t.Helper()
	path := filepath.Join(m.Out, name)
	whole := lab.ReadFile(t, path)
	for _, text := range []string{"", whole[:len(whole)/2], "\x00\x00\x00"} {
		lab.WriteFile(t, path, text)
		run := lab.Trace{}.Run(t, e2e.Tending(m, "join"))
		if run.Expect(t, 0); lab.ReadFile(t, path) != whole || run.Count("connect") > 0 {
			t.Fatalf("%d bytes of %s were not restored offline by %v", len(text), name, run.Result)
		}
	}
	for _, spoil := range []func(){
		func() { lab.Must(t, os.Remove(path)) },
		func() { lab.WriteFile(t, path, "4d1f0f6e-0000-4000-8000-000000000000\n") },
		func() { lab.WriteFile(t, path, "\x01\xff") },
	} {
		spoil()
		if result := timer(t, m).Expect(t, 0); lab.ReadFile(t, path) != whole {
			t.Fatalf("%s was not restored by %v", name, result)
		}
	}
	wantHealthy(t, m)
}

func TestTimerLooksAfterAnLXDClient(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		instance, proxy := e2e.InInstance(t, s, m), lab.NewProxy(t, lab.FreeAddress(), s.Address)
		m.GiveConfig(t, "joins: {default: {out: "+m.Out+"}}")
		timer(t, m).Expect(t, 0)
		token := s.Mint(t).At(proxy.Address)
		instance.Set(t, e2e.TokenKey, token.Text())
		if timer(t, m, "--due-only").Expect(t, 0); !s.Pending(t, token) {
			t.Fatal("--due-only has spent a token")
		}
		e2e.WantRenewal(t, timer(t, m), "not-due")
		e2e.WantTrusted(t, s, token, m.Out)
		wantRestored(t, m, "client.key")

		t.Log("the user's own pair works, and stays")
		joined, own := e2e.InstalledPair(t, m.Out), e2e.NewPair(t)
		s.Trust(t, own)
		e2e.InstallPair(t, m.Out, own)
		wantHealthy(t, m)
		e2e.InstallPair(t, m.Out, joined)

		t.Log("a server that is away is no verdict")
		proxy.DropWhen(func(lab.Moment) bool { return true })
		if result := timer(t, m).Expect(t, 0); !strings.Contains(result.Stderr, "warning") {
			t.Errorf("want a warning from %v", result)
		}
		proxy.DropWhen(nil)

		t.Log("a revocation, which an administrator undoes")
		s.Revoke(t, token.Name)
		before := e2e.Tree(t, m.State)
		m.Status(t, "--verify").Expect(t, e2e.ExitRefused)
		if !maps.Equal(before, e2e.Tree(t, m.State)) {
			t.Error("status has changed the journal")
		}
		wantRejected(t, m)
		proxy.DropWhen(func(lab.Moment) bool { return true })
		m.Join(t).Expect(t, e2e.ExitRefused)
		proxy.DropWhen(nil)
		name := s.Trust(t, joined)
		m.Status(t, "--verify").Expect(t, 0)
		m.Join(t).Expect(t, 0)
		wantHealthy(t, m)

		t.Log("a revocation, and a fresh token")
		s.Revoke(t, name)
		timer(t, m).Expect(t, e2e.ExitRefused)
		fresh := s.Mint(t)
		instance.Set(t, e2e.TokenKey, fresh.Text())
		timer(t, m).Expect(t, 0)
		e2e.WantTrusted(t, s, fresh, m.Out)
		wantHealthy(t, m)
	})
}

func TestTimerLooksAfterAVaultToken(t *testing.T) {
	t.Parallel()
	v := e2e.SharedVault(t)
	revoke := func(m *lab.Machine) {
		v.Call(t, http.MethodPost, "auth/token/revoke", map[string]string{"token": e2e.HeldToken(t, m)}, nil)
	}
	path, policy := v.NewSecret(t, map[string]any{"key": "value"})
	m := v.NewTicket(t, "--policy", policy).Given(t, "").Machine
	m.Join(t).Expect(t, 0)
	wantRestored(t, m, "tokenjoin.token")

	t.Log("the uses of a token are not taken, whether it is the join's or the user's")
	counted := map[string]any{"policies": []string{policy}, "num_uses": 3}
	limited := v.Bare(t, http.MethodPost, "auth/token/create", counted).
		Given(t, v.Direct("creation_path: auth/token/create")).Machine
	limited.Join(t).Expect(t, 0)
	file, joined := filepath.Join(m.Out, "tokenjoin.token"), e2e.HeldToken(t, m)
	lab.WriteFile(t, file, e2e.HeldToken(t, limited))
	wantHealthy(t, m)
	if wantHealthy(t, limited); v.UsesLeft(t, limited) != 3 {
		t.Errorf("%d uses are left", v.UsesLeft(t, limited))
	}
	lab.WriteFile(t, file, joined)

	t.Log("a policy that is deleted, and written again")
	reader := v.NewTicket(t, "--policy", policy).Given(t, "joins: {default: {vault: {read: {app: "+path+"}}}}").Machine
	reader.Join(t).Expect(t, 0)
	var rules struct{ Data struct{ Policy string } }
	v.Call(t, http.MethodGet, "sys/policies/acl/"+policy, nil, &rules)
	v.Call(t, http.MethodDelete, "sys/policies/acl/"+policy, nil, nil)
	wantRejected(t, m)
	timer(t, reader).Expect(t, e2e.ExitRefused)
	v.Call(t, http.MethodPut, "sys/policies/acl/"+policy, map[string]string{"policy": rules.Data.Policy}, nil)
	timer(t, m).Expect(t, 0)
	wantHealthy(t, m)
	revoke(m)
	wantRejected(t, m)

	t.Log("a machine that can log in does so")
	m, mount := v.JoinedByAppRole(t, map[string]any{"token_policies": policy}, "")
	revoke(m)
	e2e.WantRenewal(t, timer(t, m), "renewed")
	e2e.WantCLIReads(t, m, path, "key", "value")

	t.Log("and once its secret id is gone, it does not lock the others out of the role")
	role := "auth/" + mount + "/role/web"
	var ids struct{ Data struct{ Keys []string } }
	v.Call(t, http.MethodGet, role+"/secret-id?list=true", nil, &ids)
	v.Call(t, http.MethodPost, role+"/secret-id-accessor/destroy",
		map[string]string{"secret_id_accessor": ids.Data.Keys[0]}, nil)
	revoke(m)
	for range 7 {
		timer(t, m).Expect(t, e2e.ExitRefused)
	}
	v.NewTicket(t, "--approle", "web", "--mount", mount).Given(t, "").Join(t).Expect(t, 0)
}

func TestTimerLooksAfterAConsulToken(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	k := c.NewTicket(t)
	m := k.Given(t).Machine
	m.Join(t).Expect(t, 0)
	wantRestored(t, m, "tokenjoin.token")

	var token map[string]any
	path := "/v1/acl/token/" + c.AgentTokens(t, k.Node)[0].AccessorID
	c.Call(t, http.MethodGet, path, nil, &token)
	c.Call(t, http.MethodPut, path, map[string]any{"Description": "stripped", "Local": token["Local"]}, nil)
	wantRejected(t, m)
	c.Call(t, http.MethodPut, path, token, nil)
	timer(t, m).Expect(t, 0)
	c.Call(t, http.MethodDelete, path, nil, nil)
	wantRejected(t, m)

	login := c.LoggedInFor(t, "0s")
	deleteAgentToken(t, c, e2e.HeldToken(t, login.Machine))
	c.WantLoggedIn(t, login, timer(t, login.Machine))
	wantHealthy(t, login.Machine)
}

func TestTimerLooksAfterNomad(t *testing.T) {
	t.Parallel()
	n := e2e.SharedNomadCluster(t)
	policy := n.NewPolicy(t, `node { policy = "read" }`)
	m, _ := e2e.MachineHolding(t, n.Mint(t, "--policy", policy))
	m.Join(t).Expect(t, 0)
	wantRestored(t, m, "tokenjoin.token")
	n.Call(t, http.MethodDelete, "/v1/acl/policy/"+policy, nil, nil)
	wantRejected(t, m)

	t.Log("an agent that is stopped, and that the servers have forgotten, may yet come back")
	w := n.NewWorker(t, "")
	id := w.JoinWith(t, n.Mint(t, "--node", w.Node, "--node-pool", w.Pool))
	timer(t, w.Machine).Expect(t, 0)
	w.Agent.Stop()
	n.Call(t, http.MethodPost, "/v1/node/"+id+"/purge", nil, nil)
	timer(t, w.Machine).Expect(t, 0)
	w.Status(t).Expect(t, 0)
}
