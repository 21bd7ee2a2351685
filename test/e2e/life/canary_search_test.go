//go:build lab

package life_test

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// spellings lists how a secret might be written. A message may cut it short, so either end of it counts.
func spellings(secret string) (all []string) {
	const enough = 24
	pieces := []string{secret[max(0, len(secret)-enough):]}
	if !strings.HasPrefix(secret, "ey") { // JWTs all start alike
		pieces = append(pieces, secret[:min(enough, len(secret))])
	}
	for _, piece := range pieces {
		digits := hex.EncodeToString([]byte(piece))
		all = append(all, piece, digits, strings.ToUpper(digits), url.QueryEscape(piece), url.PathEscape(piece))
		// In a longer text, it may start at any of three places in a group.
		for skip := range 3 {
			whole := []byte(piece[skip : skip+(len(piece)-skip)/3*3])
			all = append(all, base64.StdEncoding.EncodeToString(whole), base64.URLEncoding.EncodeToString(whole))
		}
	}
	return all
}

// leaks names the places that hold one of the secrets, each with the text around it.
func leaks(places map[string]string, secrets []string) (found []string) {
	var needles []string
	for _, secret := range slices.Compact(slices.Sorted(slices.Values(secrets))) {
		needles = append(needles, spellings(secret)...)
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		for _, needle := range needles {
			if at := strings.Index(places[place], needle); at >= 0 {
				found = append(found, fmt.Sprintf("%s: %q", place, places[place][max(0, at-200):at+len(needle)]))
				break
			}
		}
	}
	return found
}

func credentialsInJSON(text string) []string {
	var decoded any
	_ = json.Unmarshal([]byte(text), &decoded) // other text holds none
	return credentialsIn("", decoded)
}

// credentialsIn picks the secrets out of decoded JSON, by the names of their fields.
func credentialsIn(name string, value any) (secrets []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			secrets = append(secrets, credentialsIn(name, inner)...)
		}
	case []any:
		for _, inner := range value {
			secrets = append(secrets, credentialsIn(name, inner)...)
		}
	case string:
		if block, _ := pem.Decode([]byte(value)); block != nil && strings.Contains(block.Type, "PRIVATE KEY") {
			// A key ends with its public half.
			return []string{string(block.Bytes[:48]), base64.StdEncoding.EncodeToString(block.Bytes[:48])}
		}
		if slices.Contains([]string{"token", "secret_id", "password", "Agent"}, name) && len(value) >= 20 &&
			!strings.HasPrefix(value, "sha256:") {
			return []string{value}
		}
	}
	return secrets
}

// theJournal stands in for journald, at the one path that programs look for it. That is in the lab's own /run.
var theJournal struct {
	sync.Mutex
	*lab.Supervisor
}

func journalEntries(t *testing.T) []string {
	theJournal.Lock()
	defer theJournal.Unlock()
	if theJournal.Supervisor == nil {
		var m lab.Machine
		theJournal.Supervisor = m.Supervise(e2e.Lasting{T: t})
		lab.Must(t, os.MkdirAll("/run/systemd/journal", 0o755))
		lab.Must(t, os.Symlink(strings.TrimPrefix(m.Env[0], "NOTIFY_SOCKET="), "/run/systemd/journal/socket"))
	}
	return theJournal.Heard(t)
}

// A voice is one way for a command to report.
type voice int

const (
	forPeople voice = iota
	inJSON
	toJournal
	voices
)

// A watch gathers all that a machine's commands say, and all that they must not.
type watch struct {
	*lab.Machine
	supervisor *lab.Supervisor
	// tokens may be in no state file either.
	tokens, won []string
	said, state map[string]string
}

// newWatch turns on every kind of debugging, and puts a spy in place of each program that tokenjoin runs.
func newWatch(t *testing.T, m *lab.Machine) *watch {
	w := &watch{Machine: m, supervisor: m.Supervise(t), said: map[string]string{}, state: map[string]string{}}
	journalEntries(t)
	m.Env = append(m.Env, "GODEBUG=http2debug=2,netdns=2", "GOTRACEBACK=system", "SSLKEYLOGFILE="+w.file("keylog"),
		"DEBUG=1",
		"LXD_DEBUG=1", "INCUS_DEBUG=1", "VAULT_LOG_LEVEL=trace", "CONSUL_LOG_LEVEL=trace", "NOMAD_LOG_LEVEL=trace",
		"SYSTEMD_LOG_LEVEL=debug")
	for name, then := range map[string]string{"hook": "", "consul": "echo Consul v1.8.7",
		"systemd-creds": "/usr/bin/sha256sum"} {
		script := fmt.Sprintf("#!/bin/sh\n/bin/cat /proc/$$/cmdline /proc/$$/environ >>%s\n%s\n", w.file("children"),
			then)
		// A file that this process has open for writing may be inherited by a fork, and then cannot be run.
		lab.Exec(t, exec.Command("install", "-D", lab.WriteFile(t, w.file("spy"), script), w.file("bin/"+name))).
			Expect(t, 0)
	}
	return w
}

func (w *watch) file(name string) string { return filepath.Join(w.Dir, name) }

// children is the settings that make a join run the spies.
func (w *watch) children() string {
	return "run: [[hook]], files: [{path: " + w.file("sealed") +
		", format: systemd-credential, template: '{{json .}}'}]"
}

// expect adds a token. It goes in the environment too, as when a script pipes it in from a variable.
func (w *watch) expect(t *testing.T, token string) string {
	if token != "" {
		w.tokens, w.Env = append(w.tokens, insideToken(t, token)...), append(w.Env, "TOKEN="+token)
	}
	return token
}

func (v voice) of(cmd *exec.Cmd) *exec.Cmd {
	cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return arg == "--json" })
	switch v % voices {
	case inJSON:
		cmd.Args = append(cmd.Args, "--json")
	case toJournal:
		return lab.ThroughShell(`exec 2>&1; JOURNAL_STREAM=$(stat -L -c %d:%i /proc/$$/fd/1); export JOURNAL_STREAM`,
			cmd)
	}
	return cmd
}

// note keeps what a command said, and the state that it left.
func (w *watch) note(t *testing.T, result lab.Result) lab.Result {
	when := fmt.Sprintf("command %d, %s", len(w.said)+1, result.Command)
	w.said[when] = result.Stdout + result.Stderr
	for path, file := range e2e.Tree(t, w.State) {
		w.state[path+" after "+when] = file.Content
		w.won = append(w.won, credentialsInJSON(file.Content)...)
	}
	return result
}

// inEachVoice runs a command that can be repeated.
func (w *watch) inEachVoice(t *testing.T, command func() *exec.Cmd) (results []lab.Result) {
	for v := range voices {
		results = append(results, w.note(t, lab.Exec(t, v.of(command()))))
	}
	return results
}

func (w *watch) leaks(t *testing.T) []string {
	places := maps.Clone(w.said)
	places["sd_notify"] = strings.Join(w.supervisor.Heard(t), "\n")
	places["the systemd journal"] = strings.Join(journalEntries(t), "\n")
	for path, file := range e2e.Tree(t, w.file("children"), w.Home) {
		places[path] = file.Content
	}
	found := append(leaks(places, slices.Concat(w.tokens, w.won)), leaks(w.state, w.tokens)...)
	if e2e.Exists(w.file("keylog")) {
		found = append(found, "the TLS keys were logged")
	}
	return found
}

func (w *watch) wantNoLeak(t *testing.T) {
	t.Helper()
	if len(w.tokens)+len(w.won) == 0 {
		t.Fatal("there was no secret to look for")
	}
	found := w.leaks(t)
	for _, leak := range found[:min(3, len(found))] {
		t.Errorf("a secret is in %s", leak)
	}
}

func TestCanarySearchFindsEachSpelling(t *testing.T) {
	const canary = "a/canary+that is?not~plain\xff-0123456789"
	for _, text := range []string{
		canary, canary[:30], canary[5:], fmt.Sprintf("%x", canary), fmt.Sprintf("%X", canary), url.QueryEscape(canary),
		url.PathEscape(canary),
		base64.StdEncoding.EncodeToString([]byte(canary)),
		base64.RawURLEncoding.EncodeToString([]byte("a" + canary + "z")),
		base64.StdEncoding.EncodeToString([]byte("ab" + canary)),
	} {
		if len(leaks(map[string]string{"here": "<" + text + ">", "not here": canary[:10]}, []string{canary})) != 1 {
			t.Errorf("missed %q", text)
		}
	}
}

// A hook's argument and a config's path are no secrets, so the real program puts them everywhere.
func TestCanarySearchFindsOneThatIsPlanted(t *testing.T) {
	t.Parallel()
	e, canary := lxdEntrant(t, lab.LXD), lab.UniqueName("planted-for-the-search-")
	w := newWatch(t, e.Machine)
	w.tokens = []string{canary}
	e.give(t, e.address)
	e.aim(t, e.address, "run: [[hook, "+canary+"]]")
	w.inEachVoice(t, func() *exec.Cmd { return e.JoinCommand() })
	w.inEachVoice(t, func() *exec.Cmd { return e.Command("join", "--state-dir", e.State, "--config", canary) })
	found := strings.Join(w.leaks(t), "\n")
	for _, place := range []string{canary + `: "tokenjoin: `, "--json: ", "sd_notify: ", "the systemd journal: ",
		"/children: ", "default.json after"} {
		if !strings.Contains(found, place) {
			t.Errorf("want %q among\n%s", place, cmp.Or(found, "no leaks"))
		}
	}
}
