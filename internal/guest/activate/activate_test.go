package activate_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/guest/activate"
)

func run(ctx context.Context, commands ...[]string) (string, error) {
	var out strings.Builder
	err := activate.System{Output: &out}.Activate(ctx, config.Join{Name: "maas", Run: commands},
		map[string]string{"remote": "a b"})
	return out.String(), err
}

func TestCommandsGetACleanEnvironment(t *testing.T) {
	t.Setenv("PIPED_TOKEN", "hunter2")
	out, err := run(t.Context(), []string{"env"})
	if err != nil || strings.Contains(out, "hunter2") {
		t.Fatal(out, err)
	}
	for _, want := range []string{"TOKENJOIN_JOIN=maas\n", "TOKENJOIN_REMOTE=a b\n", "\nPATH="} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in %q", want, out)
		}
	}
}

func TestCommandsRunInOrderWithNoShellUntilOneFails(t *testing.T) {
	out, err := run(t.Context(), []string{"echo", "$HOME; *"}, []string{"cat"}, []string{"false"},
		[]string{"echo", "too far"})
	if _, exited := errors.AsType[*exec.ExitError](err); !exited || out != "$HOME; *\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestCommandsOutliveTheTimeoutButNotAStop(t *testing.T) {
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	if out, err := run(late, []string{"echo", "ran"}); out != "ran\n" || err != nil {
		t.Errorf("after the timeout: %q, %v", out, err)
	}
	ctx, stop := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, stop)
	if out, err := run(ctx, []string{"sh", "-c", "sleep 20; echo ran"}); out != "" || err == nil {
		t.Errorf("after a stop: %q, %v", out, err)
	}
}

func TestCheckFindsAMissingProgram(t *testing.T) {
	for program, want := range map[string]error{"true": nil, "echo done": exec.ErrNotFound} {
		if err := (activate.System{}).Check(config.Join{Run: [][]string{{program}}}); !errors.Is(err, want) {
			t.Errorf("%s: %v", program, err)
		}
	}
}
