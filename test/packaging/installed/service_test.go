//go:build packaging

package installed_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const unit = top + "/packaging/systemd/tokenjoin.service"

func unitCommand(t *testing.T, m *lab.Machine, args ...string) *exec.Cmd {
	t.Helper()
	return m.UnitCommand(t, unit, slices.Concat([]string{"--state-dir", m.State}, m.Flags, args)...)
}

func TestReadinessAndRetriesFollowTheOutcome(t *testing.T) {
	server := lab.StartServer(t, lab.LXD)
	final := strings.Fields(lab.UnitSetting(t, unit, "RestartPreventExitStatus"))
	give := func(token lab.Token, config string) func(*lab.Machine) {
		return func(m *lab.Machine) {
			m.GiveToken(t, token.Text())
			m.GiveConfig(t, "joins: {default: {"+config+"}}")
		}
	}
	unknown, impostor := server.Mint(t), server.Mint(t)
	unknown.Secret, impostor.Fingerprint = strings.Repeat("0", 64), strings.Repeat("0", 64)
	for _, c := range []struct {
		name           string
		setUp          func(*lab.Machine)
		exit           int
		ready, retried bool
		status         string
	}{
		{"no token", func(*lab.Machine) {}, 0, true, false, "no token"},
		{"joined", give(server.Mint(t), ""), 0, true, false, "default: joined (lxd)"},
		{"bad config", give(server.Mint(t), "ownr: root"), 2, false, false, "ownr"},
		{"refused", give(unknown, ""), 4, false, false, "token"},
		{"unproven", give(impostor, ""), 5, false, false, server.Address},
		{"hook fails", give(server.Mint(t), `run: [["false"]]`), 6, true, true, "activation failed"},
		{"unreachable", give(server.Mint(t).At(lab.FreeAddress()), ""), 75, false, true, "refused"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := lab.NewMachine(t)
			systemd := m.Supervise(t)
			c.setUp(m)
			lab.Exec(t, unitCommand(t, m, "--timeout=0")).Expect(t, c.exit)
			heard := systemd.Heard(t)
			statuses := slices.DeleteFunc(slices.Clone(heard), func(m string) bool {
				return !strings.HasPrefix(m, "STATUS=")
			})
			if slices.Contains(heard, "READY=1") != c.ready || len(statuses) == 0 ||
				!strings.Contains(statuses[len(statuses)-1], c.status) {
				t.Errorf("systemd heard %q", heard)
			}
			if retried := c.exit != 0 && !slices.Contains(final, strconv.Itoa(c.exit)); retried != c.retried {
				t.Errorf("retried: %v", retried)
			}
		})
	}
}

func TestAnotherServicesSocketIsLeftAlone(t *testing.T) {
	m := lab.NewMachine(t)
	systemd := m.Supervise(t)
	m.Env = append(m.Env, "SYSTEMD_EXEC_PID="+strconv.Itoa(os.Getpid()))
	lab.Exec(t, unitCommand(t, m)).Expect(t, 0)
	if heard := systemd.Heard(t); len(heard) > 0 {
		t.Errorf("systemd heard %q", heard)
	}
}

// The agent is started as systemd would start one that is ordered after the unit: only once that is ready.
func TestAnAgentOrderedAfterTheUnitIsLetGo(t *testing.T) {
	signer := lab.NewSigner(t)
	stanza := run(t, lab.Binary(), "mint", "consul", "--auto-config", "--signing-key", signer.KeyFile,
		"--print-server-config")
	cluster, server, m := lab.StartConsul(t, lab.ConsulOptions{Servers: 1, Extra: stanza}), lab.StartServer(t, lab.LXD),
		lab.NewMachine(t)
	agent, systemd, dir := cluster.NewAgent(t, m.Out), m.Supervise(t), lab.Dir(t)
	intro := lab.Exec(t, cluster.Tokenjoin("mint", "consul", "--auto-config", "--signing-key", signer.KeyFile, "--node",
		"late")).Expect(t, 0)
	token := server.Mint(t)
	m.GiveConfig(t,
		fmt.Sprintf("joins: {agent: {source: {file: %s}, out: %s, consul: {data_dir: %s}}, host: {source: {file: %s}}}",
			lab.WriteFile(t, dir+"/agent", intro.Stdout), m.Out, agent.DataDir,
			lab.WriteFile(t, dir+"/host", token.Text())))

	service := lab.Start(t, unitCommand(t, m))
	lab.Eventually(t, func() error {
		if !slices.Contains(systemd.Heard(t), "READY=1") {
			return errors.New("not ready: " + service.Stderr())
		}
		return nil
	})
	lab.Exec(t, lab.LXD.Client(t, m.Home+"/.config/lxc", "list")).Expect(t, 0)
	if len(server.Certificates(t, token.Name)) != 1 {
		t.Error("ready before the other join had its credentials")
	}
	agent.Start(t)
	service.Wait(t).Expect(t, 0)
}

// journaled runs a command as systemd does, with both of its outputs on one stream to the real journald.
func journaled(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	var conn *net.UnixConn
	lab.Eventually(t, func() (err error) {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: "/run/systemd/journal/stdout"})
		return err
	})
	defer conn.Close()
	stream, err := conn.File()
	lab.Must(t, err)
	defer stream.Close()
	_, err = stream.WriteString("tokenjoin\n\n6\n0\n0\n0\n0\n") // identifier, unit, priority, and four options
	var stat unix.Stat_t
	lab.Must(t, errors.Join(err, unix.Fstat(int(stream.Fd()), &stat)))
	cmd.Stdout, cmd.Stderr, cmd.Env = stream, stream,
		append(cmd.Env, fmt.Sprintf("JOURNAL_STREAM=%d:%d", stat.Dev, stat.Ino))
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
}

func TestTheJournalHasFieldsAndNoLineTwice(t *testing.T) {
	server, m := lab.StartServer(t, lab.LXD), lab.NewMachine(t)
	lab.Start(t, exec.Command("/lib/systemd/systemd-journald"))
	token := server.Mint(t)
	m.GiveToken(t, token.At(lab.FreeAddress()).Text())
	journaled(t, unitCommand(t, m, "--timeout=500ms"))
	m.GiveToken(t, token.Text())
	journaled(t, unitCommand(t, m))
	journaled(t, exec.Command("echo", "the end"))

	var all string
	lab.Eventually(t, func() error {
		if all = run(t, "journalctl", "--identifier=tokenjoin", "--output=json"); !strings.Contains(all, "the end") {
			return errors.New(all)
		}
		return nil
	})
	count := map[string]int{}
	for line := range strings.Lines(all) {
		var e map[string]string
		lab.Must(t, json.Unmarshal([]byte(line), &e))
		if e["_TRANSPORT"] != "journal" && e["MESSAGE"] != "the end" {
			t.Errorf("a plain line: %s", e["MESSAGE"])
		}
		count[strings.Join([]string{e["PRIORITY"], e["TOKENJOIN_JOIN"], e["TOKENJOIN_STATE"], e["TOKENJOIN_EXIT_CODE"],
			e["TOKENJOIN_COPY"]}, "|")]++
	}
	for _, fields := range []string{"3|default||75|", "6|default|joined||", "6|default|||erased"} {
		if count[fields] != 1 {
			t.Errorf("want one entry with %s among %v", fields, count)
		}
	}
	if !strings.Contains(all, "next try in") || strings.Contains(all, token.Secret) ||
		strings.Contains(all, token.Text()) {
		t.Errorf("want progress and no secret in %s", all)
	}
}
