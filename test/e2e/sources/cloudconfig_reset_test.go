//go:build lab

package sources_test

import (
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestResetLeavesNoIdentityAndNoSpentToken(t *testing.T) {
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
	token := s.Mint(t)
	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	m.Join(t).Expect(t, 0)
	first := e2e.InstalledPair(t, m.Out)
	lab.WriteFile(t, m.State+"/default.json.damaged-01234567", "an old key")
	bootCloudInit(t, cloudConfigWith(token.Text()), "")

	for range 2 {
		lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
		e2e.WantOnlyFiles(t, m)
	}
	e2e.WantFailure(t, m.Join(t), e2e.ExitNoToken)

	token = s.Mint(t)
	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
	m.Join(t).Expect(t, 0)
	e2e.WantTrusted(t, s, token, m.Out)
	if e2e.InstalledPair(t, m.Out).Key == first.Key {
		t.Error("the machine joined again with its old key")
	}
}

func TestResetKeepsWhatIsTheUsers(t *testing.T) {
	t.Parallel()
	const settings = "# mine\ndefault-remote: other\nremotes:\n  other:\n    addr: " +
		"https://192.0.2.9:8443\naliases:\n  l: list\n"
	s, m, pair := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t), e2e.NewPair(t)
	e2e.InstallPair(t, m.Out, pair)
	lab.WriteFile(t, m.Out+"/config.yml", settings)
	lab.WriteFile(t, m.Out+"/servercerts/other.crt", "theirs")
	m.GiveToken(t, s.Mint(t).Text())
	m.Join(t).Expect(t, 0)

	lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
	e2e.WantOnlyFiles(t, m, "client.crt", "client.key", "config.yml", "other.crt")
	if got := lab.ReadFile(t, m.Out+"/config.yml"); got != settings {
		t.Errorf("config.yml is now\n%s", got)
	}
}

func TestResetKilledAtEachStep(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	var killer lab.Killer
	for killed := true; killed; {
		m := lab.NewMachine(t)
		m.GiveToken(t, s.Mint(t).Text())
		m.Join(t).Expect(t, 0)
		if killed = killer.Run(t, e2e.ResetCommand(m)).Killed; !killed && killer.Step < 4 {
			t.Fatalf("a reset has only %d steps", killer.Step)
		}
		lab.Exec(t, e2e.ResetCommand(m)).Expect(t, 0)
		e2e.WantOnlyFiles(t, m)
	}
}

func TestResetChangesNothingWhenItCannotBeSure(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	m.GiveToken(t, e2e.SharedServer(t, lab.LXD).Mint(t).Text())
	m.Join(t).Expect(t, 0)
	before := e2e.Tree(t, m.Out)

	lock, err := os.Open(m.State + "/lock")
	lab.Must(t, err)
	lab.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	e2e.WantFailure(t, lab.Exec(t, e2e.ResetCommand(m, "--timeout=200ms")), e2e.ExitUnreached, "another tokenjoin")
	lab.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	lab.Must(t, lock.Close())

	record := lab.WriteFile(t, m.State+"/default.json", "{")
	e2e.WantFailure(t, lab.Exec(t, e2e.ResetCommand(m)), e2e.ExitLocal, record)
	if !maps.Equal(before, e2e.Tree(t, m.Out)) || !e2e.Exists(record) {
		t.Error("the credentials or the journal changed")
	}
}

func TestResetOfConsul(t *testing.T) {
	t.Parallel()
	c := e2e.SharedConsul(t)
	a := c.NewTicket(t).Given(t)
	lab.WriteFile(t, a.Out+"/mine.json", "{}")
	a.Join(t).Expect(t, 0)
	lab.Exec(t, e2e.ResetCommand(a.Machine)).Expect(t, 0)
	e2e.WantOnlyFiles(t, a.Machine, "mine.json")

	m := c.NewAutoConfigured(t)
	m.JoinAndStartAgent(t).Expect(t, 0)
	saved := []string{m.Agent.DataDir + "/auto-config.json", m.Agent.DataDir + "/node-id",
		m.Agent.DataDir + "/serf/local.keyring"}
	lab.Eventually(t, func() error { _, err := os.Stat(saved[2]); return err })
	result := lab.Exec(t, e2e.ResetCommand(m.Machine)).Expect(t, 0)
	for _, path := range saved {
		if e2e.Exists(path) || !strings.Contains(result.Stdout, path) {
			t.Errorf("want %s removed by %v", path, result)
		}
	}
}

// The agent redeems this token, so the join needs it until then.
func TestRedactKeepsATokenThatIsStillNeeded(t *testing.T) {
	t.Parallel()
	m := e2e.SharedConsul(t).NewAutoConfigured(t)
	line := lab.ReadFile(t, m.TokenFile)
	m.Join(t, e2e.Briefly).Expect(t, e2e.ExitUnreached)
	filter := redactCommand(m.Machine, "--filter")
	filter.Stdin = strings.NewReader(line)
	if lab.Exec(t, filter).Expect(t, 0).Stdout != line {
		t.Error("the token was overwritten")
	}
}
