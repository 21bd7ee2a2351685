//go:build lab

package hints_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	exchangePath = "/v1/acl/token/onetime/exchange"
	readJobs     = `namespace "default" { policy = "read" }`
)

var nomadCures = []cure{
	{1, "the Nomad client is already registered as a node", func(s *scene) {
		agent := s.giveIntroduction()
		s.join(briefly).Expect(s, 75)
		agent.Start(s)
		s.join(patiently).Expect(s, 0)
		node := lab.UniqueName("worker")
		s.give(s.nomad().Mint(s, "--node", node))
		s.fails()
		agent.Stop()
		for _, name := range regexp.MustCompile(`, | and `).Split(s.fromHint(`remove (.+) from`), -1) {
			lab.Must(s, os.Remove(filepath.Join(s.fromHint(`from (\S+),`), name)))
		}
		s.join(briefly).Expect(s, 75)
		agent.Start(s)
		s.cured()
		if nodes := s.nomad().Nodes(s, node); len(nodes) != 1 {
			s.Errorf("want one new node, got %v", nodes)
		}
	}},
	{75, "the Nomad client has not saved a node identity yet", func(s *scene) {
		agent := s.giveIntroduction()
		s.fails(briefly)
		agent.Start(s)
		s.cured()
	}},
	{2, "the token does not say which server it is for", func(s *scene) {
		s.giveOneTimeToken(map[string]any{"Type": "client", "Policies": []string{s.nomadPolicy()}})
		s.fails()
		s.configureNomad(lab.NomadRegion)
		s.cured()
	}},
	{2, "knows no region", func(s *scene) {
		s.giveOneTimeToken(map[string]any{"Type": "client", "Policies": []string{s.nomadPolicy()}})
		s.configureNomad("south")
		s.fails()
		s.configureNomad(lab.NomadRegion)
		s.cured()
	}},
	{4, "the server does not know the one-time token", func(s *scene) {
		name, thief := lab.UniqueName("web"), lab.NewMachine(s)
		s.give(s.nomadTicket("--name", name))
		thief.GiveToken(s, s.token)
		thief.Join(s).Expect(s, 0)
		s.fails()
		s.deleteNomadToken("tokenjoin " + name)
		s.mintAsHinted(s.nomad().Tokenjoin, "--policy", s.nomadPolicy(), "--name", name)
		s.cured()
	}},
	{4, "is spent and its answer is lost", func(s *scene) {
		n, name := s.nomad(), lab.UniqueName("web")
		var first sync.Once
		front := n.Front(s, func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == exchangePath {
				first.Do(func() {
					body, _ := io.ReadAll(r.Body) // Nomad refuses one that is cut short.
					n.Call(s, r.Method, exchangePath, string(body), nil)
					panic(http.ErrAbortHandler)
				})
			}
			return false
		})
		s.give(s.nomadTicket("--name", name, "--address", front))
		s.join().Expect(s, 75)
		s.fails()
		s.deleteNomadToken("tokenjoin " + name)
		s.mintAsHinted(n.Tokenjoin, "--policy", s.nomadPolicy(), "--name", name)
		s.cured()
	}},
	{4, "the ticket was cancelled before this machine had confirmed it", func(s *scene) {
		name := lab.UniqueName("web")
		front, relieve := s.busyNomad("/v1/var/")
		s.give(s.nomadTicket("--name", name, "--address", front))
		s.join().Expect(s, 75)
		s.deleteNomadToken("tokenjoin " + name)
		relieve()
		s.fails()
		s.mintAsHinted(s.nomad().Tokenjoin, "--policy", s.nomadPolicy())
		s.cured()
	}},
	{4, "was made with a management token", func(s *scene) {
		name := lab.UniqueName("admin")
		s.giveOneTimeToken(map[string]any{"Type": "management", "Name": name})
		s.configureNomad(lab.NomadRegion)
		s.fails()
		s.deleteNomadToken(name)
		s.mintAsHinted(s.nomad().Tokenjoin, "--policy", s.nomadPolicy())
		s.cured()
	}},
	{4, "ACLs are not enabled in this cluster", func(s *scene) {
		n := lab.StartNomad(s, lab.NomadOptions{NoACLs: true})
		s.shows(lab.Exec(s, n.Tokenjoin("mint", "nomad", "--policy", "web")))
		n.Servers[0].Restart(s, "acl { enabled = true }")
		n.Management = s.bootstrapped(n.Tokenjoin, "nomad")
		s.replace(n.Mint(s, "--policy", n.NewPolicy(s, readJobs)))
		s.cured()
	}},
}

func (s *scene) nomadPolicy() string { return s.nomad().NewPolicy(s, readJobs) }

func (s *scene) nomadTicket(flags ...string) string {
	return s.nomad().Mint(s, append(flags, "--policy", s.nomadPolicy())...)
}

// giveIntroduction returns an agent that has yet to be started.
func (s *scene) giveIntroduction() *lab.NomadClient {
	n := s.nomad()
	s.configure("nomad: {data_dir: %s, cert_file: %s, key_file: %s}", s.path("data"), n.ClientCert, n.ClientKey)
	s.give(n.Mint(s, "--node", lab.UniqueName("worker")))
	return n.NewClient(s, s.Out)
}

// giveOneTimeToken makes an ACL token, and gives the bare one-time token that stands for it.
func (s *scene) giveOneTimeToken(request map[string]any) {
	var maker struct{ SecretID string }
	s.nomad().Call(s, http.MethodPost, "/v1/acl/token", request, &maker)
	reply := s.nomad().CallAs(s, maker.SecretID, http.MethodPost, "/v1/acl/token/onetime", nil)
	var made struct {
		OneTimeToken struct{ OneTimeSecretID string }
	}
	lab.Must(s, json.Unmarshal([]byte(reply.Body), &made))
	s.give(made.OneTimeToken.OneTimeSecretID)
}

// configureNomad is for a token that does not say where Nomad is.
func (s *scene) configureNomad(region string) {
	n := s.nomad()
	s.configure("addresses: [%q], nomad: {ca_file: %s, region: %s}", n.Servers[0].HTTPS(), n.CAFile, region)
}

func (s *scene) deleteNomadToken(name string) {
	s.nomad().Call(s, http.MethodDelete, "/v1/acl/token/"+s.nomad().Tokens(s, name)[0].AccessorID, nil, nil)
}
