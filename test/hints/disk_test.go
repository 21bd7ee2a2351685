//go:build lab

package hints_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var diskCures = []cure{
	{1, "no space left on device", func(s *scene) {
		s.give(s.anyToken())
		free := lab.FillDisk(s, s.State)
		s.fails()
		free()
		s.cured()
	}},
	{1, "read-only file system", func(s *scene) {
		s.give(s.anyToken())
		remount := lab.MakeReadOnly(s, s.Out)
		s.fails()
		remount()
		s.cured()
	}},
	{1, "permission denied", func(s *scene) {
		s.give(s.anyToken())
		s.handToUser(s.tokenFile)
		s.shows(lab.Exec(s, lab.AsUser(s.JoinCommand(once))))
		s.cured()
	}},
	{1, "a link that another user controls", func(s *scene) {
		s.give(s.anyToken())
		place := s.Out
		s.Out = s.path("home", "link")
		lab.Must(s, os.Mkdir(place, 0o755))
		lab.Must(s, os.Symlink(place, s.Out))
		s.handToUser(s.Home, s.Out)
		s.fails()
		s.Out = place
		s.cured()
	}},
	{1, "exists, and this join did not write it", func(s *scene) {
		s.give(s.anyToken())
		theirs := lab.WriteFile(s, filepath.Join(s.Out, "tokenjoin.token"), "theirs")
		s.fails()
		lab.Must(s, os.Rename(theirs, s.path("moved")))
		s.cured()
	}},
	{1, "the server's answer is not saved", func(s *scene) {
		stopped, cmd, _ := s.failDiskAtExchange(lab.NewMachine(s))
		lab.Must(s, cmd.Process.Signal(syscall.SIGTERM))
		s.shows(stopped.Wait(s))

		run, _, repair := s.failDiskAtExchange(s.Machine)
		repair()
		s.joined(run.Wait(s))
	}},
	{1, "the journal … is damaged", func(s *scene) {
		journal := s.journalOfAJoin()
		lab.WriteFile(s, journal, lab.ReadFile(s, journal)[:100])
		s.fails()
		s.replace(s.anyToken())
		s.cured()
	}},
	{1, "nothing tells whether it is a copy", func(s *scene) {
		s.give(s.lxd().Mint(s).Text())
		s.Join(s, patiently, "--lxd-socket", s.lxd().NewInstance(s).Socket).Expect(s, 0)
		flags := []string{"--state-dir", s.State, "--lxd-socket", s.lxd().NewInstance(s).Socket}
		s.shows(lab.Exec(s, s.Command(append([]string{"renew"}, flags...)...)))
		adopt := strings.Fields(s.hinted("tokenjoin renew --adopt"))[1:]
		lab.Exec(s, s.Command(append(adopt, flags...)...)).Expect(s, 0)
		s.joined(lab.Exec(s, s.Command(append([]string{"renew", "--force"}, flags...)...)))
	}},
	// There is no newer release to run. Putting the format's number back stands in for the upgrade, and shows that
	// the older one has changed nothing.
	{1, "was written by a newer tokenjoin", func(s *scene) {
		journal := s.journalOfAJoin()
		lab.WriteFile(s, journal, strings.Replace(lab.ReadFile(s, journal), `"format":`, `"format":99`, 1))
		s.fails()
		lab.WriteFile(s, journal, strings.Replace(lab.ReadFile(s, journal), `"format":99`, `"format":`, 1))
		s.cured()
	}},
	{6, "the spent token is still in …", func(s *scene) {
		s.give(s.anyToken())
		s.handToUser(s.Dir, s.tokenFile)
		s.shows(lab.Exec(s, lab.AsUser(s.JoinCommand(once))))
		s.handToUser(filepath.Dir(s.tokenFile))
		s.joined(lab.Exec(s, lab.AsUser(s.JoinCommand(once))))
	}},
}

func (s *scene) handToUser(paths ...string) {
	for _, path := range paths {
		lab.Must(s, os.Lchown(path, lab.UserID, lab.UserID))
	}
}

func (s *scene) journalOfAJoin() (path string) {
	s.give(s.anyToken())
	s.join().Expect(s, 0)
	return filepath.Join(s.State, "default.json")
}

// failDiskAtExchange returns a run that holds Nomad's answer, and waits for its disk.
func (s *scene) failDiskAtExchange(m *lab.Machine) (run *lab.Process, cmd *exec.Cmd, repair func()) {
	front, arrived, release := s.holdExchange()
	m.GiveToken(s, s.nomadTicket("--address", front))
	cmd = m.JoinCommand(patiently)
	run = lab.Start(s, cmd)
	arrived()
	repair = lab.MakeReadOnly(s, m.Dir)
	release()
	s.await(run)
	return run, cmd, repair
}
