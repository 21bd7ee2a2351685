//go:build lab

package life_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func flipBit(text string, at int, bit byte) string {
	return text[:at] + string([]byte{text[at] ^ bit}) + text[at+1:]
}

// journalDamage gives what is left of a journal. A folder in its place has no content.
var journalDamage = []struct {
	name string
	do   func(whole string) string
}{
	{"cut short", func(whole string) string { return whole[:len(whole)/2] }},
	{"a bit of the record", func(whole string) string { return flipBit(whole, len(whole)/2, 1) }},
	{"a bit of the format", func(whole string) string { return flipBit(whole, len(`{"format":`), 2) }},
	{"empty", func(string) string { return "" }},
	{"zeros", func(whole string) string { return strings.Repeat("\x00", len(whole)) }},
	{"a folder", nil},
}

func contents(t *testing.T, dirs ...string) map[string]string {
	files := map[string]string{}
	for path, file := range e2e.Tree(t, dirs...) {
		if file.Mode.IsRegular() {
			files[path] = file.Content
		}
	}
	return files
}

func TestDamagedJournalCostsNoCredentials(t *testing.T) {
	inEachWay(t, func(t *testing.T, e *entrant) {
		e.aim(t, e.address)
		spent := e.give(t, e.address)
		e.await(t, lab.Start(t, e.JoinCommand())).Expect(t, 0)
		whole, credentials := lab.ReadFile(t, e.journal()), contents(t, e.Out)
		var agents []string
		if e.agent != nil {
			agents = e.agentSecrets(t)
		}

		type command struct {
			name, token string
			cmd         func() *exec.Cmd
		}
		join := func() *exec.Cmd { return e.JoinCommand("--timeout=200ms") }
		if e.agent == nil {
			join = func() *exec.Cmd { return e.JoinCommand(e2e.Once) }
		}
		commands := []command{
			{"join", "", join},
			{"status", "", func() *exec.Cmd { return e.Command("status", "--verify", "--state-dir", e.State) }},
			{"renew", "", func() *exec.Cmd { return e2e.Tending(e.Machine, "renew", "--force") }},
			{"leave", "", func() *exec.Cmd { return e2e.Tending(e.Machine, "leave") }},
			{"reset", "", func() *exec.Cmd { return e2e.ResetCommand(e.Machine) }},
		}
		if spent != "" {
			commands = append(commands,
				command{"join with a token that is refused", forged(t, e.mint(t, e.address)), join})
		}
		// A login's JWT is not used up, and wins new credentials as it should.
		if spent != "" && (readTicket(t, spent) != nil || !strings.Contains(spent, ".")) {
			commands = append(commands, command{"join with the spent token", spent, join})
		}

		for _, damage := range journalDamage {
			for _, c := range commands {
				lab.Must(t, os.RemoveAll(e.State))
				left := ""
				if damage.do == nil {
					lab.Must(t, os.MkdirAll(e.journal(), 0o700))
				} else {
					left = damage.do(whole)
					lab.WriteFile(t, e.journal(), left)
				}
				if spent != "" {
					e.GiveToken(t, c.token)
				}
				result := lab.Exec(t, c.cmd())
				if c.token == "" {
					e2e.WantFailure(t, result, e2e.ExitLocal, e.journal())
				} else if result.Exit == e2e.ExitRefused {
					e2e.WantFailure(t, result, e2e.ExitRefused, "may have spent that token itself")
					// The new journal knows nothing of the credentials, which must not pass into an image unnoticed.
					e2e.WantFailure(t, lab.Exec(t, e2e.ResetCommand(e.Machine)), e2e.ExitLocal, e.journal()+".damaged-")
					e2e.WantFailure(t, lab.Exec(t, e.Command("leave", "--state-dir", e.State)), e2e.ExitLocal,
						e.journal()+".damaged-")
				}
				now := contents(t, e.Out)
				for path, content := range credentials {
					if now[path] != content {
						t.Fatalf("%s, then %s: %s was\n%s\nand is\n%s\nafter %v", damage.name, c.name,
							filepath.Base(path), content, now[path], result)
					}
				}
				// An agent's own file is moved aside for any token that it is to redeem, and is kept until it has.
				if len(agents) > 0 {
					lab.Eventually(t, func() error {
						if leaks(contents(t, e.agentKeeps, e.agentKeeps+".previous"), agents) == nil {
							return fmt.Errorf("%s, then %s: the agent's credentials are gone after %v", damage.name,
								c.name, result)
						}
						return nil
					})
				}
				// What is left of it may hold the only copy of a key.
				if damage.do != nil && !slices.Contains(slices.Collect(maps.Values(contents(t, e.State))), left) {
					t.Errorf("%s, then %s: the journal is gone after %v", damage.name, c.name, result)
				}
			}
		}

		// Nothing was revoked either.
		if e2e.Exists(e.agentKeeps + ".previous") {
			lab.Must(t, os.Rename(e.agentKeeps+".previous", e.agentKeeps))
		}
		lab.Must(t, os.RemoveAll(e.State))
		lab.WriteFile(t, e.journal(), whole)
		e.Status(t, "--verify").Expect(t, 0)

		if spent != "" && e.agent == nil {
			lab.WriteFile(t, e.journal(), whole[:len(whole)/2])
			e.give(t, e.address)
			e.Join(t).Expect(t, 0)
			e.Status(t, "--verify").Expect(t, 0)
		}
	})
}
