package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tokenjoin": func() {
		if !harmless(os.Args[1:]) {
			fmt.Fprintln(os.Stderr, "this command reads the machine's own state, so its test belongs in the lab")
			os.Exit(99)
		}
		main()
	}})
}

// harmless reports whether a command line leaves alone the machine that runs the tests.
func harmless(args []string) bool {
	if len(args) == 0 {
		return false
	} else if args[0] == "redact" {
		return slices.Contains(args, "--filter") && slices.Contains(args, "--state-dir")
	}
	const others = "--help --version help version inspect mint sweep list revoke announce bootstrap"
	return slices.Contains(strings.Fields(others), args[0])
}

// TestScripts runs testdata/*.txtar. Every server's address is a socket that does not exist.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			nowhere := filepath.Join(env.WorkDir, "nowhere")
			env.Setenv("LXD_DIR", nowhere)
			env.Setenv("LXD_CONF", nowhere)
			for _, name := range []string{"CONSUL_HTTP_ADDR", "VAULT_ADDR", "NOMAD_ADDR"} {
				env.Setenv(name, "unix://"+nowhere)
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

// exits is the command "exits CODE PROGRAM ARG...", an exec that must fail with that exit code.
func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("want exit code %s, got %v", args[0], err)
	}
}
