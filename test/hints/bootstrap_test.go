//go:build lab

package hints_test

import (
	"os"
	"os/exec"
	"strings"

	"filippo.io/age"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const strangeSecret = "11111111-2222-4333-8444-555555555555"

var bootstrapCures = []cure{
	{2, "holds another secret than the one supplied", func(s *scene) {
		store, key := s.ageStore()
		flags := []string{"--age-file", store, "--age-identity", key.file}
		s.shows(s.bootstrap(append(flags, "--secret-file", lab.WriteFile(s, s.path("other"), strangeSecret))...))
		s.succeeds(s.bootstrap(flags...))
	}},
	{2, "is not a UUID in lower case", func(s *scene) {
		secret := s.nomad().Management
		s.shows(s.bootstrap("--secret-file", lab.WriteFile(s, s.path("secret"), strings.ToUpper(secret))))
		s.succeeds(s.bootstrap("--secret-file", lab.WriteFile(s, s.path("secret"), secret)))
	}},
	{2, "cannot decrypt", func(s *scene) {
		store, key := s.ageStore()
		s.shows(s.bootstrap("--age-file", store, "--age-identity", s.newAgeKey().file))
		s.succeeds(s.bootstrap("--age-file", store, "--age-identity", key.file))
	}},
	{6, "its token may be in a file that an interrupted run left", func(s *scene) {
		store, key := s.ageStore()
		lab.Must(s, os.Rename(store, store+".spare-0123abcd"))
		flags := []string{"--age-file", store, "--age-recipient", key.recipient}
		s.shows(s.bootstrap(flags...))
		s.succeeds(s.bootstrap(append(flags, "--age-identity", key.file)...))
	}},
	// A reset lets any secret in, so these have clusters of their own.
	{4, "the cluster was bootstrapped with another secret", func(s *scene) {
		n := lab.StartNomad(s, lab.NomadOptions{})
		s.resetAsHinted(n.Tokenjoin, "nomad", n.Servers[0].DataDir)
	}},
	{4, "the cluster was bootstrapped with another secret", func(s *scene) {
		c := lab.StartConsul(s, lab.ConsulOptions{Servers: 1})
		s.resetAsHinted(c.Tokenjoin, "consul", c.Servers[0].DataDir())
	}},
}

func (s *scene) bootstrap(flags ...string) lab.Result {
	return lab.Exec(s, s.nomad().Tokenjoin(append([]string{"bootstrap", "nomad", patiently}, flags...)...))
}

// bootstrapped bootstraps a cluster, and returns its management token.
func (s *scene) bootstrapped(operator func(...string) *exec.Cmd, kind string) string {
	s.output(operator("bootstrap", kind, "--secret-file", s.path("secret"), patiently))
	return strings.TrimSpace(lab.ReadFile(s, s.path("secret")))
}

func (s *scene) resetAsHinted(operator func(...string) *exec.Cmd, kind, dataDir string) {
	args := []string{"bootstrap", kind, "--secret-file", lab.WriteFile(s, s.path("secret"), strangeSecret)}
	s.shows(lab.Exec(s, operator(append(args, once)...)))
	s.output(exec.Command("sh", "-c", strings.ReplaceAll(s.hinted("echo"), "DATA_DIR", dataDir)))
	s.succeeds(lab.Exec(s, operator(append(args, patiently)...)))
}

type ageKey struct{ file, recipient string }

func (s *scene) newAgeKey() ageKey {
	identity, err := age.GenerateX25519Identity()
	lab.Must(s, err)
	return ageKey{lab.WriteFile(s, s.path(lab.UniqueName("key")), identity.String()), identity.Recipient().String()}
}

// ageStore returns an age file that holds the shared Nomad's management token.
func (s *scene) ageStore() (path string, key ageKey) {
	path, key = s.path("store.age"), s.newAgeKey()
	secret := lab.WriteFile(s, s.path("secret"), s.nomad().Management)
	s.bootstrap("--age-file", path, "--age-identity", key.file, "--secret-file", secret).Expect(s, 0)
	return path, key
}
