package e2e_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func resetCommand(m *lab.Machine, args ...string) *exec.Cmd {
	return m.Command(append([]string{"reset", "--state-dir", m.State}, args...)...)
}

// wantOnlyFiles checks the names of the regular files in a machine's state and output folders.
func wantOnlyFiles(t *testing.T, m *lab.Machine, want ...string) {
	t.Helper()
	var names []string
	for path, state := range tree(t, m.State, m.Out) {
		if state.mode.IsRegular() && path != m.State+"/lock" {
			names = append(names, filepath.Base(path))
		}
	}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Errorf("the machine holds %v, want %v", names, want)
	}
}

func TestResetLeavesNoIdentityAndNoSpentToken(t *testing.T) {
	s, m := sharedServer(t, lab.LXD), lab.NewMachine(t)
	lab.Exec(t, resetCommand(m)).Expect(t, 0)
	token := s.Mint(t)
	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	m.Join(t).Expect(t, 0)
	first := installedPair(t, m.Out)
	lab.WriteFile(t, m.State+"/default.json.damaged-01234567", "an old key")
	bootCloudInit(t, cloudConfigWith(token.Text()), "")

	for range 2 {
		lab.Exec(t, resetCommand(m)).Expect(t, 0)
		wantOnlyFiles(t, m)
	}
	wantFailure(t, m.Join(t), exitNoToken)

	token = s.Mint(t)
	bootCloudInit(t, cloudConfigWith(token.Text()), "")
	lab.Exec(t, resetCommand(m)).Expect(t, 0)
	m.Join(t).Expect(t, 0)
	wantTrusted(t, s, token, m.Out)
	if installedPair(t, m.Out).Key == first.Key {
		t.Error("the machine joined again with its old key")
	}
}

func TestResetKeepsWhatIsTheUsers(t *testing.T) {
	t.Parallel()
	const settings = "# mine\ndefault-remote: other\nremotes:\n  other:\n    addr: https://192.0.2.9:8443\naliases:\n  l: list\n"
	s, m, pair := sharedServer(t, lab.LXD), lab.NewMachine(t), newPair(t)
	installPair(t, m.Out, pair)
	lab.WriteFile(t, m.Out+"/config.yml", settings)
	lab.WriteFile(t, m.Out+"/servercerts/other.crt", "theirs")
	m.GiveToken(t, s.Mint(t).Text())
	m.Join(t).Expect(t, 0)

	lab.Exec(t, resetCommand(m)).Expect(t, 0)
	wantOnlyFiles(t, m, "client.crt", "client.key", "config.yml", "other.crt")
	if got := lab.ReadFile(t, m.Out+"/config.yml"); got != settings {
		t.Errorf("config.yml is now\n%s", got)
	}
}

func TestResetKilledAtEachStep(t *testing.T) {
	t.Parallel()
	s := sharedServer(t, lab.LXD)
	for step, killed := 1, true; killed; step++ {
		m := lab.NewMachine(t)
		m.GiveToken(t, s.Mint(t).Text())
		m.Join(t).Expect(t, 0)
		if killed = (lab.Trace{KillAfter: step}).Run(t, resetCommand(m)).Killed; !killed && step < 5 {
			t.Fatalf("a reset has only %d steps", step-1)
		}
		lab.Exec(t, resetCommand(m)).Expect(t, 0)
		wantOnlyFiles(t, m)
	}
}

func TestResetChangesNothingWhenItCannotBeSure(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	m.GiveToken(t, sharedServer(t, lab.LXD).Mint(t).Text())
	m.Join(t).Expect(t, 0)
	before := tree(t, m.Out)

	lock, err := os.Open(m.State + "/lock")
	lab.Must(t, err)
	lab.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	wantFailure(t, lab.Exec(t, resetCommand(m, "--timeout=200ms")), exitUnreached, "another tokenjoin")
	lab.Must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	lab.Must(t, lock.Close())

	record := lab.WriteFile(t, m.State+"/default.json", "{")
	wantFailure(t, lab.Exec(t, resetCommand(m)), exitLocal, record)
	if !maps.Equal(before, tree(t, m.Out)) || !exists(record) {
		t.Error("the credentials or the journal changed")
	}
}

func TestResetOfConsul(t *testing.T) {
	t.Parallel()
	c := sharedConsul(t)
	a := c.newTicket(t).given(t)
	lab.WriteFile(t, a.Out+"/mine.json", "{}")
	a.Join(t).Expect(t, 0)
	lab.Exec(t, resetCommand(a.Machine)).Expect(t, 0)
	wantOnlyFiles(t, a.Machine, "mine.json")

	m := c.newAutoConfigured(t)
	m.join(t).Expect(t, 0)
	saved := []string{m.agent.DataDir + "/auto-config.json", m.agent.DataDir + "/node-id", m.agent.DataDir + "/serf/local.keyring"}
	lab.Eventually(t, func() error { _, err := os.Stat(saved[2]); return err })
	result := lab.Exec(t, resetCommand(m.Machine)).Expect(t, 0)
	for _, path := range saved {
		if exists(path) || !strings.Contains(result.Stdout, path) {
			t.Errorf("want %s removed by %v", path, result)
		}
	}
}

// The agent redeems this token, so the join needs it until then.
func TestRedactKeepsATokenThatIsStillNeeded(t *testing.T) {
	t.Parallel()
	m := sharedConsul(t).newAutoConfigured(t)
	line := lab.ReadFile(t, m.tokenFile)
	m.Join(t, briefly).Expect(t, exitUnreached)
	filter := redactCommand(m.Machine, "--filter")
	filter.Stdin = strings.NewReader(line)
	if lab.Exec(t, filter).Expect(t, 0).Stdout != line {
		t.Error("the token was overwritten")
	}
}
