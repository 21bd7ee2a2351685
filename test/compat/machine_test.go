//go:build lab

package compat_test

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// machine is a guest in a trial, with the operator who mints for it.
type machine struct {
	*trial
	*lab.Machine
	name string

	console  *lab.Machine // where the operator works
	mintArgs []string     // nil for a login
	settings string       // the kind's part of the join's config
	instance *lab.Instance

	// accepts reports whether the credentials among the files work, and identities how many the server has granted.
	accepts    func(files) bool
	identities func() int

	// agent is set where an agent spends the token.
	agent interface {
		Start(lab.T)
		Stop()
	}
	awaitAgent func()
}

const configTemplate = `joins:
  default: {
    %[2]s,
    out: %[1]s/out,
    run: [[sh, -c, 'echo "$TOKENJOIN_JOIN $TOKENJOIN_OUT" >> %[1]s/hook.log']],
    files: [
      {path: %[1]s/rendered/all.json, format: json},
      {path: %[1]s/rendered/env, format: env, mode: "0640", values: {JOIN: "{{.join}}", OUT: "{{.out}}"}}]}
`

func (tr *trial) newMachine(kind string) *machine {
	m := &machine{trial: tr, Machine: lab.NewMachine(tr.t), console: lab.NewMachine(tr.t), name: tr.uniqueName("node")}
	tr.alias(m.Dir, "$DIR")
	kinds[kind](m)
	m.GiveConfig(tr.t, fmt.Sprintf(configTemplate, m.Dir, m.settings))
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.Dir, name) }

// command returns one of the guest's commands, with the flags that it needs on this machine.
func (m *machine) command(v version, verb string, flags ...string) *exec.Cmd {
	args := []string{verb, "--json", "--state-dir", m.State}
	switch verb {
	case "join", "check", "status":
		args = append(args, m.Flags...)
	case "renew", "leave":
		args = append(args, "--config", m.path("given/config.yaml"))
	}
	if m.instance != nil && verb != "reset" {
		args = append(args, "--lxd-socket", m.instance.Socket)
	}
	return v.command(m.t, m.Machine, append(args, flags...)...)
}

// do runs and observes one of the guest's commands.
func (m *machine) do(v version, verb string, flags ...string) lab.Result {
	m.t.Helper()
	return m.run(strings.Join(append([]string{verb}, flags...), " "), m.command(v, verb, flags...))
}

var ticketPrefix = regexp.MustCompile(`^tj1\.\w+\.`)

// mintWith mints the machine's token, if its kind has one, and gives it to the machine.
func (m *machine) mintWith(v version) {
	m.t.Helper()
	if m.mintArgs == nil {
		return
	}
	args := slices.Concat([]string{"mint"}, m.mintArgs, []string{"--json"})
	result := m.run("mint", v.command(m.t, m.console, args...)).Expect(m.t, 0)
	if m.instance == nil {
		token := decode[struct{ Token string }](m.t, result).Token
		m.GiveToken(m.t, m.alias(token, ticketPrefix.FindString(token)+"$TOKEN"))
	}
}

// joinWith runs a join that must succeed. It starts the agent once the hook asks for it, as systemd would.
func (m *machine) joinWith(v version) {
	m.t.Helper()
	join := lab.Start(m.t, m.command(v, "join"))
	if m.agent != nil {
		lab.Eventually(m.t, func() error {
			running := join.Running()
			if m.hookLog() != "" {
				return nil
			}
			if !running {
				m.t.Fatalf("the agent was never activated: %v", join.Wait(m.t))
			}
			return errors.New("the hook has not run")
		})
		m.agent.Start(m.t)
		m.awaitAgent()
	}
	m.observeResult("join", join.Wait(m.t).Expect(m.t, 0))
}

func (m *machine) stopAgent() {
	if m.agent != nil {
		m.agent.Stop()
	}
}

func (m *machine) hookLog() string {
	log, _ := os.ReadFile(m.path("hook.log")) // It is absent until the hook has run.
	return string(log)
}

// files is the content of what a join writes or erases, by its path under the machine's folder.
type files map[string]string

func (m *machine) files() files {
	found := files{}
	for _, top := range []string{"out", "rendered", "given/token"} {
		lab.Must(m.t, fs.WalkDir(os.DirFS(m.Dir), top, func(name string, entry fs.DirEntry, err error) error {
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			if err == nil && entry.Type().IsRegular() {
				found[name] = lab.ReadFile(m.t, m.path(name))
			}
			return err
		}))
	}
	return found
}

var pemBlock = regexp.MustCompile(`(?s)-----BEGIN .*?-----END [A-Z ]+-----`)

// observeState observes the machine's files, and what the server makes of them and of the earlier ones.
func (m *machine) observeState(earlier ...files) files {
	now := m.files()
	described := map[string]any{}
	for name, text := range now {
		info, err := os.Stat(m.path(name))
		lab.Must(m.t, err)
		text = pemBlock.ReplaceAllStringFunc(text, func(block string) string {
			return fmt.Sprintf("PEM %x", sha256.Sum256([]byte(block)))
		})
		var content any = text
		if name == "given/token" {
			content = nil
		} else if json.Valid([]byte(text)) {
			content = json.RawMessage(text)
		}
		described[name] = map[string]any{"mode": info.Mode().String(), "content": content}
	}
	state := map[string]any{"names": slices.Sorted(maps.Keys(now)), "files": described}
	if m.accepts != nil {
		var accepted []bool
		for _, f := range append(earlier, now) {
			accepted = append(accepted, m.accepts(f))
		}
		state["accepted"] = accepted
	}
	if m.identities != nil {
		state["identities"] = m.identities()
	}
	if m.instance != nil {
		state["token in the instance"] = m.instance.Get(m.t, "user.tokenjoin.token") != ""
	}
	m.observe("the files and the server", state)
	return now
}

// wantWorking checks with the server, and with the guest's own program, that the machine has joined.
func (m *machine) wantWorking() {
	m.t.Helper()
	m.do(m.guest, "status", "--verify", "--timeout=1m").Expect(m.t, 0)
	if m.accepts != nil && !m.accepts(m.files()) {
		m.t.Fatal("the installed credentials do not work")
	}
}
