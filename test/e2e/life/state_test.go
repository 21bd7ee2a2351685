//go:build lab

package life_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// The journals were written by real joins, to servers that no longer exist. They must never be regenerated.
func TestStoredStateStillOpens(t *testing.T) {
	t.Parallel()
	const storedOut = "/srv/out"
	for _, kind := range []string{"lxd", "consul", "vault", "nomad"} {
		t.Run(kind, func(t *testing.T) {
			stored, m := filepath.Join("..", "testdata", "state-1", kind), lab.NewMachine(t)
			lab.Must(t, os.CopyFS(m.State, os.DirFS(filepath.Join(stored, "state"))))

			result := m.Join(t, "--json", e2e.Briefly)
			result.Expect(t, exitWithNoServer(t, result))
			if join := e2e.OnlyJoin(t, result); join.Kind != kind || join.State != "joined" {
				t.Fatalf("want a %s join from %v", kind, result)
			}
			got, want := e2e.Tree(t, m.Out), e2e.Tree(t, filepath.Join(stored, "out"))
			if len(got) != len(want) || len(got) == 0 {
				t.Errorf("%d files and folders were restored, want %d", len(got), len(want))
			}
			for path, file := range want {
				path = strings.Replace(path, filepath.Join(stored, "out"), m.Out, 1)
				if got[path].Content != strings.ReplaceAll(file.Content, storedOut, m.Out) {
					t.Errorf("%s was restored as:\n%s", path, got[path].Content)
				}
			}
		})
	}
}

// exitWithNoServer is the exit code for a fixture on today's date. Once its credentials have expired, only its server
// could say that they still work.
func exitWithNoServer(t *testing.T, result lab.Result) int {
	if expires := e2e.OnlyJoin(t, result).Expires; !expires.IsZero() && expires.Before(time.Now()) {
		return e2e.ExitUnreached
	}
	return 0
}

// storedMachine holds a fixture's journal. Its commands see its folder at /srv, where the fixture was made, and
// have no network.
func storedMachine(t *testing.T, name string) (m *lab.Machine, run func(args ...string) lab.Result) {
	m = lab.NewMachine(t)
	lab.Must(t, os.CopyFS(m.State, os.DirFS(filepath.Join("..", "testdata", "state-1", name, "state"))))
	return m, func(args ...string) lab.Result {
		cmd := e2e.WithFileAt("/srv", m.Dir, m.Command(append(args, "--state-dir", m.State, "--json", e2e.Once)...))
		offline := exec.Command("unshare", append([]string{"-n"}, cmd.Args...)...)
		offline.Env = cmd.Env
		return lab.Exec(t, offline)
	}
}

func TestStoredStateOfEachModeRestoresItsFiles(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"incus", "consul-auto-config", "consul-login", "vault-approle", "vault-kv", "vault-jwt", "vault-aws",
		"vault-rendered", "nomad-client",
	} {
		t.Run(name, func(t *testing.T) {
			m, run := storedMachine(t, name)
			// Once its token has expired, the login that needs none is made again, and finds no role.
			result := run("join")
			if e2e.OnlyJoin(t, result).State != "joined" || result.Exit != exitWithNoServer(t, result) && name != "vault-aws" {
				t.Fatalf("want a join from %v", result)
			}
			stored, want := filepath.Join("..", "testdata", "state-1", name, "out"), map[string]string{}
			for path, content := range contents(t, stored) {
				want[strings.Replace(path, stored, m.Out, 1)] = content
			}
			if got := contents(t, m.Out); len(got) == 0 || !maps.Equal(got, want) {
				t.Errorf("restored %q\nwant %q", got, want)
			}
			if name == "vault-rendered" &&
				lab.ReadFile(t, filepath.Join(m.Dir, "app.env")) != "TOKEN="+e2e.HeldToken(t, m)+"\n" {
				t.Error("the rendered file is not restored")
			}
		})
	}
}

// Each of these was stopped in the middle. A run that cannot reach its server must try to carry on, and lose nothing.
func TestStoredStateInMidStepCarriesOn(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, state, command string
		exit                 int
		// keeps is in the journal afterwards, and says is in the output.
		keeps, says string
	}{
		{"lxd-claim", "interrupted", "join", e2e.ExitUnreached, `"claim":`, "unreachable"},
		{"consul-claim", "interrupted", "join", e2e.ExitNoToken, `"claim":`, "taken away before the join had finished"},
		{"vault-claim", "interrupted", "join", e2e.ExitNoToken, `"claim":`, "taken away before the join had finished"},
		{"nomad-claim", "interrupted", "join", e2e.ExitNoToken, `"claim":`, "taken away before the join had finished"},
		{"nomad-receipt", "interrupted", "join", e2e.ExitUnreached, `"receipt":`, "unreachable"},
		{"lxd-refused", "refused", "join", e2e.ExitNoToken, `"refusal":`, "does not know the token"},
		{"lxd-renewal", "joined", "renew", e2e.ExitUnreached, `"renew`, "a renewal is not finished"},
		// Its token has run out since, so the renewal that is owed needs a JWT.
		{"consul-retired", "joined", "renew", e2e.ExitNoToken, `"obsolete":`, "a renewal is not finished"},
		{"lxd-leaving", "left", "leave", 0, `"manual_steps":`, "/srv/out/client.key"},
		{"consul-left", "left", "leave", 0, `"chores":`, "consul acl token delete"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m, run := storedMachine(t, c.name)
			if out := filepath.Join("..", "testdata", "state-1", c.name, "out"); e2e.Exists(out) {
				lab.Must(t, os.CopyFS(m.Out, os.DirFS(out)))
			}
			path := filepath.Join(m.State, "default.json")
			before := credentialsInJSON(lab.ReadFile(t, path))
			if status := run("status").Expect(t, 0); e2e.OnlyJoin(t, status).State != c.state {
				t.Errorf("want %s from %v", c.state, status)
			}
			result := run(c.command).Expect(t, c.exit)
			after := lab.ReadFile(t, path)
			if !strings.Contains(result.Stdout, c.says) || !strings.Contains(after, c.keeps) {
				t.Errorf("want %q from %v\nand %s in %s", c.says, result, c.keeps, after)
			}
			for _, secret := range before {
				if slices.Contains(credentialsInJSON(after), secret) != (c.state != "left") {
					t.Errorf("want the credentials kept unless the join is left, after %v", result)
				}
			}
		})
	}
}
