package e2e_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

type clientRights struct {
	Restricted bool     `json:"restricted"`
	Projects   []string `json:"projects"`
}

// wantRights spends a token, and checks what the client got. With no projects, that is everything.
func (h lxdHost) wantRights(t *testing.T, token lab.Token, projects ...string) {
	t.Helper()
	var got clientRights
	pair := newPair(t)
	h.Redeem(t, pair, token)
	h.Call(t, http.MethodGet, "/1.0/certificates/"+pair.Fingerprint(t), nil, &got)
	if got.Restricted != (len(projects) > 0) || !slices.Equal(got.Projects, projects) {
		t.Fatalf("want the projects %v, got %+v", projects, got)
	}
	if clients := h.Certificates(t, token.Name); len(clients) != 1 {
		t.Fatalf("%s has the certificates %v", token.Name, clients)
	}
}

// restrict edits a certificate, as an administrator would.
func (h lxdHost) restrict(t *testing.T, name, project string) {
	t.Helper()
	var certificate map[string]any
	path := "/1.0/certificates/" + h.Certificates(t, name)[0]
	h.Call(t, http.MethodGet, path, nil, &certificate)
	certificate["restricted"], certificate["projects"] = true, []string{project}
	h.Call(t, http.MethodPut, path, certificate, nil)
}

func (h lxdHost) rename(t *testing.T, instance *lab.Instance) {
	t.Helper()
	name := lab.UniqueName("renamed")
	h.Admin(t, "move", instance.Name, name)
	instance.Name = name
}

func TestLXDReplacementKeepsItsSettings(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		const key, address = "user.tokenjoin.maas.token", "192.0.2.1:8443"
		instance, name, project := h.NewInstance(t), lab.UniqueName("client"), h.NewProject(t)
		mint := func(args ...string) lab.Token {
			t.Helper()
			h.mint(t, append([]string{"--instance", instance.Name}, args...)...).Expect(t, 0)
			token := lab.ParseToken(t, instance.Get(t, key))
			if token.Name != name || !slices.Equal(token.Addresses, []string{address}) {
				t.Fatalf("%v gave a token for %s at %v", args, token.Name, token.Addresses)
			}
			wantKeyGone(t, instance, tokenKey)
			return token
		}
		first := mint("--name", name, "--projects", project, "--join-name", "maas", "--address", address)
		h.wantRights(t, first, project)
		h.wantRights(t, mint("--replace"), project)
		h.wantRights(t, mint("--replace", "--projects", "default"), "default")
		h.wantRights(t, mint("--replace", "--restricted=false"))
		h.restrict(t, name, project)
		h.rename(t, instance)
		h.wantRights(t, mint("--replace"), project)

		if h.mintInto(t, instance, "--replace", "--join-name", "default").Name != name {
			t.Error("the client's name changed with its key")
		}
		wantKeyGone(t, instance, key)
		h.mint(t, "--instance", instance.Name, "--name", name+"-2", "--join-name", "second").Expect(t, 0)
		h.wantRights(t, lab.ParseToken(t, instance.Get(t, "user.tokenjoin.second.token")), project)
		h.mint(t, "--instance", instance.Name, "--replace").Expect(t, exitUsage)
	})
}

func TestLXDReplacementKeepsTheJoinOfACloudConfig(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		m, args := lab.NewMachine(t), []string{"--name", lab.UniqueName("client"), "--cloud-config"}
		h.mint(t, append(args, "--join-name", "maas")...).Expect(t, 0)
		path := lab.WriteFile(t, m.Dir+"/user-data", h.mint(t, append(args, "--replace")...).Expect(t, 0).Stdout)
		if got := onlyJoin(t, m.Join(t, "--json", "--user-data", path).Expect(t, 0)); got.Name != "maas" {
			t.Errorf("got %+v", got)
		}
	})
}

func TestLXDRightsOutlastTheTokenAndTheClient(t *testing.T) {
	onOwnHost(t, func(t *testing.T, h lxdHost) {
		instance, project := h.NewInstance(t), h.NewProject(t)
		h.mintInto(t, instance, "--projects", project)
		h.mint(t, "--instance", instance.Name, "--replace", "--wait", "--ttl=1s").Expect(t, exitRefused)
		h.wantSweep(t, map[string]string{instance.Name: "expired"})
		token := h.mintInto(t, instance)
		if h.mintInto(t, instance).Secret != token.Secret {
			t.Error("the same command gave another token")
		}
		h.wantRights(t, token, project)

		h.wantRights(t, h.mintInto(t, instance, "--replace", "--restricted=false"))
		h.restrict(t, instance.Name, "default")
		h.sweep(t)
		h.Revoke(t, instance.Name)
		h.sweep(t)
		h.wantRights(t, h.mintInto(t, instance), "default")

		// This replacement is killed between revoking the client and asking for a token.
		runs := make(chan *lab.Process, 1)
		dying := h.through(t, func(r *http.Request) {
			if r.Method == http.MethodDelete && strings.HasPrefix(r.URL.Path, "/1.0/certificates/") {
				h.Revoke(t, instance.Name)
				(<-runs).Kill()
			}
		})
		h.restrict(t, instance.Name, project)
		run := lab.Start(t, dying.mintCommand("--instance", instance.Name, "--replace"))
		runs <- run
		run.Wait(t)
		h.wantNothingFor(t, instance.Name)
		h.wantRights(t, h.mintInto(t, instance, "--replace"), project)

		h.Revoke(t, instance.Name)
		h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
		h.sweep(t)
		h.wantSweep(t, nil)
	})
}

func TestLXDMintRefusesFlagsThatWouldBeDropped(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		a, b := h.NewInstance(t), h.NewInstance(t)
		refused := [][]string{{"--projects", ""}, {"--instance", b.Name}, {"--restricted", "--restricted=false"}}
		for _, flags := range refused {
			h.mint(t, append([]string{"--instance", a.Name}, flags...)...).Expect(t, exitUsage)
			h.wantNothingFor(t, a.Name)
			h.wantNothingFor(t, b.Name)
		}
		harmless := []string{"--instance", a.Name, "--timeout=1ns", "--timeout=1m", "--projects=", "--projects=default"}
		h.wantRights(t, h.mintInto(t, a, harmless...), "default")
	})
}

type grantsReport struct {
	Summary, Node, Role, Path string
	Everything                bool
	Projects, Policies        []string
}

// parseGrants reads what a mint with --json grants, and checks that stderr says the same.
func parseGrants(t *testing.T, result lab.Result) grantsReport {
	t.Helper()
	var report struct{ Grants grantsReport }
	lab.Must(t, json.Unmarshal([]byte(result.Expect(t, 0).Stdout), &report))
	if summary := report.Grants.Summary; summary == "" || !strings.Contains(result.Stderr, summary) {
		t.Fatalf("want the same summary on stdout and stderr from %v", result)
	}
	return report.Grants
}

func TestLXDMintSaysWhatItGrants(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		instance := h.NewInstance(t)
		if got := parseGrants(t, h.mint(t, "--name", instance.Name, "--json")); !got.Everything {
			t.Errorf("got %+v", got)
		}
		for _, flags := range [][]string{{"--projects", "default"}, nil} {
			got := parseGrants(t, h.mint(t, append(flags, "--instance", instance.Name, "--replace", "--json")...))
			if got.Everything || !slices.Equal(got.Projects, []string{"default"}) {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func TestLXDMintNamesARenamedInstance(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		old := h.NewInstance(t)
		name := old.Name
		h.wantRights(t, h.mintInto(t, old))
		h.rename(t, old)
		successor := h.NewInstanceIn(t, "default", name)
		wantFailure(t, h.mint(t, "--instance", name), exitUsage, old.Name, "--name", "--replace")
		h.wantRights(t, h.mintInto(t, successor, "--name", lab.UniqueName("other")))

		// A replacement is for the instance's own client, unless --name asks for the other's.
		before := h.Certificates(t, name)
		if h.mintInto(t, successor, "--replace"); !slices.Equal(h.Certificates(t, name), before) {
			t.Error("the renamed instance lost its client")
		}
		h.wantRights(t, h.mintInto(t, successor, "--replace", "--name", name))
	})
}

func TestLXDSweepThatCannotReadTheRecords(t *testing.T) {
	onEachHost(t, func(t *testing.T, h lxdHost) {
		h.printed(t, "--name", lab.UniqueName("client"))
		for _, project := range []string{"default", "tokenjoin"} {
			far, client := h.remotely(t, project)
			far.lxc(t, "remote", "switch", "far")
			for _, args := range [][]string{{"sweep"}, {"sweep", "lxd", "--dry-run"}} {
				if result := lab.Exec(t, far.desk.Command(args...)).Expect(t, exitRefused); result.Stdout != "" {
					t.Errorf("want no table from %v", result)
				}
			}
			h.Revoke(t, client)
		}
	})
}
