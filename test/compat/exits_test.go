//go:build lab

package compat_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	exitLocal     = 1
	exitUsage     = 2
	exitNoToken   = 3
	exitRefused   = 4
	exitUnproven  = 5
	exitPending   = 6
	exitUnreached = 75
)

func TestCommandLinesOnAFreshMachine(t *testing.T) {
	t.Parallel()
	for line, exit := range map[string]int{
		"version":                                              0,
		"--state-dir state --if-present":                       0,
		"--state-dir state --timeout 0":                        exitNoToken,
		"join --state-dir state --timeout -1s":                 exitUsage,
		"join --state-dir state --config absent":               exitUsage,
		"join --state-dir state --config typo":                 exitUsage,
		"join --state-dir state --token-file junk --timeout 0": exitUsage,
		"join --state-dir state no/name":                       exitUsage,
		"join --no-such-flag":                                  exitUsage,
		"no-such-command":                                      exitUsage,
		"check --state-dir state --timeout 0":                  exitNoToken,
		"status --state-dir state":                             0,
		"status --state-dir state --verify":                    exitNoToken,
		"renew --state-dir state":                              0,
		"leave --state-dir state nobody":                       exitUsage,
		"reset --state-dir state":                              0,
		"redact --state-dir state":                             0,
		"inspect junk":                                         exitUsage,
		"inspect absent":                                       exitNoToken,
		"mint consul":                                          exitUsage,
		"mint vault":                                           exitUsage,
		"mint nomad":                                           exitUsage,
		"sweep":                                                exitUsage,
		"sweep no-such-kind":                                   exitUsage,
		"bootstrap consul":                                     exitUsage,
	} {
		t.Run(line, func(t *testing.T) {
			compare(t, func(tr *trial) {
				m := lab.NewMachine(tr.t)
				tr.alias(m.Dir, "$DIR")
				lab.WriteFile(tr.t, filepath.Join(m.Dir, "junk"), "this is no token\n")
				lab.WriteFile(tr.t, filepath.Join(m.Dir, "typo"), "joins: {default: {ownr: app}}\n")
				tr.run(line, tr.guest.command(tr.t, m, append(strings.Fields(line), "--json")...)).Expect(tr.t, exit)
			}, allCurrent)
		})
	}
}

func TestJoinsThatFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		exit  int
		spoil func(*machine, lab.Token)
	}{
		"a read-only folder": {exitLocal, func(m *machine, _ lab.Token) { lab.MakeReadOnly(m.t, m.Out) }},
		"a token that another has spent": {exitRefused, func(m *machine, token lab.Token) {
			other := lab.NewMachine(m.t)
			other.GiveToken(m.t, token.Text())
			other.Join(m.t).Expect(m.t, 0)
		}},
		"another server": {exitUnproven, func(m *machine, token lab.Token) {
			m.GiveToken(m.t, token.At(sharedIncus(m.t).Address).Text())
		}},
		"no server": {exitUnreached, func(m *machine, token lab.Token) {
			m.GiveToken(m.t, token.At(m.alias(lab.FreeAddress(), "$ADDRESS")).Text())
		}},
		"a hook that fails": {exitPending, func(m *machine, _ lab.Token) {
			m.GiveConfig(m.t, "joins: {default: {out: "+m.Out+", run: [['false']]}}")
		}},
		"a damaged journal": {exitLocal, func(m *machine, _ lab.Token) {
			m.joinWith(released)
			lab.WriteFile(m.t, filepath.Join(m.State, "default.json"), "{")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			compare(t, func(tr *trial) {
				m := tr.newMachine("lxd")
				token := sharedLXD(m.t).MintFor(m.t, m.name)
				m.GiveToken(m.t, token.Text())
				c.spoil(m, token)
				m.do(m.join, "join", "--timeout=0").Expect(m.t, c.exit)
				m.do(m.guest, "status")
				m.do(m.guest, "join", "--timeout=0").Expect(m.t, c.exit)
				m.observeState()
			}, upgraded, allCurrent)
		})
	}
}

// operate returns one of the operator's commands.
func (m *machine) operate(v version, args ...string) *exec.Cmd {
	return v.command(m.t, m.console, append(args, "--json")...)
}

func TestOperatorsCommands(t *testing.T) {
	t.Parallel()
	nowhere := "VAULT_ADDR=https://" + lab.FreeAddress()
	for _, c := range []struct {
		kind, line, env string
		exit            int
	}{
		{"lxd", "mint lxd --name NAME --file token", "", 0},
		{"lxd", "mint lxd --instance NAME", "", exitUsage},
		{"lxd", "mint lxd --name NAME --projects absent", "", exitUsage},
		{"consul ticket", "mint consul --node NAME --auto-config --signing-key absent", "", exitUsage},
		{"consul ticket", "bootstrap consul --secret-file secret", "", 0},
		{"vault token", "mint vault --approle web --cloud-config --file user-data", "", 0},
		{"vault token", "mint vault --approle web", "VAULT_TOKEN=unknown", exitRefused},
		{"vault token", "mint vault --approle web", "VAULT_CACERT=", exitUnproven},
		{"vault token", "mint vault --approle web --timeout 1s", nowhere, exitUnreached},
		{"nomad token", "mint nomad --policy absent", "", exitUsage},
	} {
		t.Run(c.line, func(t *testing.T) {
			compare(t, func(tr *trial) {
				m := tr.newMachine(c.kind)
				m.alias(m.console.Dir, "$CONSOLE")
				m.console.Env = append(m.console.Env, strings.Fields(c.env)...)
				if strings.HasPrefix(c.line, "bootstrap") {
					lab.WriteFile(m.t, filepath.Join(m.console.Dir, "secret"), sharedConsul(m.t).Management)
				}
				args := strings.Fields(strings.ReplaceAll(c.line, "NAME", m.name))
				m.run(c.line, m.operate(m.operator, args...)).Expect(m.t, c.exit)
			}, allCurrent)
		})
	}
}
