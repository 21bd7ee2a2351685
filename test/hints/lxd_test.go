//go:build lab

package hints_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A join that is to reach LXD's answer is patient, since a slow server has the token held back.
var lxdCures = []cure{
	{1, "are not a usable key pair", func(s *scene) {
		s.give(s.lxd().Mint(s).Text())
		key := lab.WriteFile(s, filepath.Join(s.Out, "client.key"), lab.NewKeyPair(s, time.Now()).Key)
		certificate := lab.WriteFile(s, filepath.Join(s.Out, "client.crt"), lab.NewKeyPair(s, time.Now()).Certificate)
		s.fails()
		lab.Must(s, os.Remove(key))
		lab.Must(s, os.Remove(certificate))
		s.cured()
	}},
	{1, "the server would reject this client certificate", func(s *scene) {
		install := func(pair lab.KeyPair) {
			lab.WriteFile(s, filepath.Join(s.Out, "client.key"), pair.Key)
			lab.WriteFile(s, filepath.Join(s.Out, "client.crt"), pair.Certificate)
		}
		s.give(s.lxd().Mint(s).Text())
		install(lab.NewKeyPair(s, time.Now().AddDate(-2, 0, 0)))
		s.fails()
		install(lab.NewKeyPair(s, time.Now().Add(-time.Hour)))
		s.cured()
	}},
	{2, "this token adds a member to an LXD cluster, not a client", func(s *scene) {
		s.give(lastWord(s.lxd().Admin(s, "cluster", "add", "third")))
		s.fails()
		s.trustAddAsHinted(lab.UniqueName("client"))
		s.cured()
	}},
	{4, "the credentials have not worked", func(s *scene) {
		token := s.lxd().Mint(s)
		s.give(token.Text())
		s.cured()
		s.lxd().Revoke(s, token.Name)
		s.shows(lab.Exec(s, s.Command("renew", "--state-dir", s.State)))
		s.replace(s.lxd().Mint(s).Text())
		s.cured()
	}},
	{4, "the server does not know the token", func(s *scene) {
		token := s.lxd().Mint(s)
		s.give(token.Text())
		s.lxd().Admin(s, "config", "trust", "revoke-token", token.Name)
		s.fails(patiently)
		s.mintAsHinted(s.lxd().NewOperator(s).Command, "--name", token.Name)
		s.cured()
	}},
	{4, "the server does not know the token", func(s *scene) {
		token, thief := s.lxd().Mint(s), lab.NewMachine(s)
		s.give(token.Text())
		thief.GiveToken(s, s.token)
		thief.Join(s).Expect(s, 0)
		s.fails(patiently)
		if list := s.lxd().Admin(s, "config", "trust", "list"); !strings.Contains(list, " "+token.Name+" ") {
			s.Errorf("no %s in %s", token.Name, list)
		}
		s.lxd().Revoke(s, token.Name)
		s.trustAddAsHinted(token.Name)
		s.cured()
	}},
	{4, "this cluster member did not mint the token", func(s *scene) {
		behindNAT := lab.FreeAddress()
		s.give(s.lxd().Mint(s).At(behindNAT).Text())
		s.fails(patiently, "--address", s.lxd().other.Address)
		s.replace(s.lxd().Mint(s).At(behindNAT).Text())
		s.cured("--address", s.lxd().Address)
	}},
	{5, "but lxd.fingerprint is …", func(s *scene) {
		right, wrong := s.lxd().Mint(s), s.lxd().Mint(s)
		wrong.Fingerprint = strings.Repeat("ab", 32)
		s.configure("lxd: {fingerprint: %q}", right.Fingerprint)
		s.give(wrong.Text())
		s.fails()
		s.replace(right.Text())
		s.cured()
	}},
	{5, "but lxd.fingerprint is …", func(s *scene) {
		token := s.lxd().Mint(s)
		s.give(token.Text())
		s.configure("lxd: {fingerprint: %s}", strings.Repeat("ab", 32))
		s.fails()
		s.configure("lxd: {fingerprint: %q}", token.Fingerprint)
		s.cured()
	}},
	{75, "the server is overloaded", func(s *scene) {
		slow := lab.NewProxy(s, lab.FreeAddress(), s.lxd().Address)
		s.give(s.lxd().Mint(s).At(slow.Address).Text())
		slow.DropWhen(func(moment lab.Moment) bool {
			if moment == lab.BeforeReply {
				time.Sleep(400 * time.Millisecond)
			}
			return false
		})
		cmd := s.JoinCommand(patiently)
		run := lab.Start(s, cmd)
		s.await(run)
		lab.Must(s, cmd.Process.Signal(syscall.SIGTERM))
		s.shows(run.Wait(s))
		slow.DropWhen(nil)
		s.cured()
	}},
}

func (s *scene) trustAddAsHinted(name string) {
	s.Helper()
	args := strings.Fields(strings.ReplaceAll(s.hinted("lxc config trust add"), "NAME", name))[1:]
	s.replace(lastWord(s.lxd().Admin(s, args...)))
}

func lastWord(output string) string {
	words := strings.Fields(output)
	return words[len(words)-1]
}
