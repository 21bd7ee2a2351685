//go:build lab

package hints_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	once      = "--timeout=0"
	briefly   = "--timeout=2s" // for a wait that nothing will end
	patiently = "--timeout=1m"
)

// A scene is one machine that meets one message.
type scene struct {
	*testing.T
	*lab.Machine
	entry
	fate string // what the page says has become of the token

	token, tokenFile string
	hint             string // printed with the message
	healed           bool
}

// give supplies the token. Once the message has come, it has to be the same one.
func (s *scene) give(token string) {
	s.Helper()
	if s.hint != "" && token != s.token {
		s.Fatal("another token needs replace")
	}
	s.token, s.tokenFile = token, s.GiveToken(s, token)
}

// replace supplies another token, unless the page promises that none is needed.
func (s *scene) replace(token string) {
	s.Helper()
	kept := strings.HasPrefix(s.fate, "unspent") || strings.Contains(s.fate, "the result is")
	if kept || s.exit == 6 || s.exit == 75 {
		s.Fatal("the page says that no new token is needed")
	}
	s.token, s.tokenFile = token, s.GiveToken(s, token)
}

// configure sets the keys of the join "default", in YAML's flow style.
func (s *scene) configure(format string, args ...any) {
	s.GiveConfig(s, "joins: {default: {"+fmt.Sprintf(format, args...)+"}}\n")
}

func (s *scene) path(names ...string) string { return filepath.Join(s.Dir, filepath.Join(names...)) }

func (s *scene) join(flags ...string) lab.Result {
	s.Helper()
	return s.Join(s, append([]string{once}, flags...)...)
}

// fails wants the message from a join.
func (s *scene) fails(flags ...string) {
	s.Helper()
	s.shows(s.join(flags...))
}

var hintLine = regexp.MustCompile(`(?m)^hint: (.+)$`)

// shows wants the page's exit code and message, and a hint.
func (s *scene) shows(result lab.Result) {
	s.Helper()
	result.Expect(s, s.exit)
	hint := hintLine.FindStringSubmatch(result.Stderr)
	if hint == nil || !s.says(result.Stderr) {
		s.Fatalf("want %q and a hint from %v", s.message, result)
	}
	s.hint = hint[1]
	s.Log(result.Stderr)
}

func (s *scene) says(output string) bool {
	return regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(s.message), "…", ".+")).MatchString(output)
}

// cured wants a join to succeed, with the token erased and credentials that the server accepts.
func (s *scene) cured(flags ...string) {
	s.Helper()
	s.joined(s.Join(s, append([]string{patiently}, flags...)...))
}

func (s *scene) joined(result lab.Result) {
	s.Helper()
	s.succeeds(result)
	if _, err := os.Stat(s.tokenFile); s.tokenFile != "" && !errors.Is(err, fs.ErrNotExist) {
		s.Errorf("the token is still there after %v", result)
	}
	s.Status(s, "--verify", patiently).Expect(s, 0)
}

func (s *scene) succeeds(result lab.Result) {
	s.Helper()
	result.Expect(s, 0)
	s.healed = s.hint != ""
}

// fromHint returns the part of the hint that the pattern's one group matches.
func (s *scene) fromHint(pattern string) string {
	s.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(s.hint)
	if found == nil {
		s.Fatalf("no %s in the hint: %s", pattern, s.hint)
	}
	return found[1]
}

// hinted returns the command in the hint that starts so.
func (s *scene) hinted(start string) string {
	s.Helper()
	return s.fromHint("`(" + regexp.QuoteMeta(start) + "[^`]*)`")
}

// mintAsHinted runs the hint's mint command as the operator, and supplies its token. The flags are those that only
// the operator knows, such as what the token is to grant.
func (s *scene) mintAsHinted(operator func(...string) *exec.Cmd, flags ...string) {
	s.Helper()
	args := strings.Fields(s.hinted("tokenjoin mint"))[1:]
	s.replace(s.output(operator(append(args, flags...)...)))
}

func (s *scene) output(cmd *exec.Cmd) string {
	s.Helper()
	return strings.TrimSpace(lab.Exec(s, cmd).Expect(s, 0).Stdout)
}

// await returns once a run that goes on has printed the message.
func (s *scene) await(run *lab.Process) {
	s.Helper()
	lab.Eventually(s, func() error {
		if !run.Running() {
			s.Fatalf("did not wait: %v", run.Wait(s))
		}
		if !s.says(run.Stderr()) {
			return fmt.Errorf("no %q in %s", s.message, run.Stderr())
		}
		return nil
	})
}
