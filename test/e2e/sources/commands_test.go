//go:build lab

package sources_test

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestBinaryIsStatic(t *testing.T) {
	t.Parallel()
	binary, err := elf.Open(lab.Binary())
	lab.Must(t, err)
	defer binary.Close()
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP || segment.Type == elf.PT_DYNAMIC {
			t.Errorf("the binary has a %v segment", segment.Type)
		}
	}
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	for _, command := range []string{"jion", "join --tokenfile x", "join --timeout soon",
		"join --config missing.yaml"} {
		e2e.WantFailure(t, lab.Exec(t, m.Command(strings.Fields(command)...)), e2e.ExitUsage)
	}
}

func TestTokenGivenAsAnArgumentIsNotEchoed(t *testing.T) {
	t.Parallel()
	m, text := lab.NewMachine(t), e2e.SharedServer(t, lab.LXD).Mint(t).Text()
	for _, args := range [][]string{{text}, {"join", text}, {"join", "--token-file", text}, {"inspect", text}} {
		result := lab.Exec(t, m.Command(args...))
		if result.Exit == 0 || strings.Contains(result.Stdout+result.Stderr, text[200:230]) {
			t.Errorf("want a failure that holds back the token from %v", result)
		}
	}
}

func TestBareTokenGivenAsAFileNameIsNotEchoed(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	for _, text := range []string{"s.abcdefghijklmnopqrstuvwx", "3f2b8c1e-1111-2222-3333-444455556666"} {
		result := m.Join(t, "--token-file", text)
		if e2e.WantFailure(t, result, e2e.ExitUsage, "that is a token"); strings.Contains(result.Stderr, text) {
			t.Errorf("want the token held back from %v", result)
		}
	}
}

func TestInspect(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		token := s.Mint(t)
		path := m.GiveToken(t, token.Text())
		for _, args := range [][]string{{"inspect", path}, {"inspect", "--json", path}, {"inspect"}} {
			cmd := m.Command(args...)
			cmd.Stdin = strings.NewReader(token.Text())
			result := lab.Exec(t, cmd).Expect(t, 0)
			for _, fact := range []string{"lxd", token.Name, token.Fingerprint, s.Address} {
				if !strings.Contains(result.Stdout, fact) {
					t.Errorf("want %q from %v", fact, result)
				}
			}
			if strings.Contains(result.Stdout+result.Stderr, token.Secret) {
				t.Errorf("the secret is shown by %v", result)
			}
		}
		e2e.WantLive(t, s, token)
		if !e2e.Exists(path) {
			t.Error("the token file was removed")
		}
	})
}

func TestStatusOfANewMachine(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	if result := m.Status(t, "--json"); e2e.OnlyJoin(t, result).State != "no-token" || e2e.Exists(m.State) {
		t.Errorf("want no token and no state from %v", result)
	}
}

func TestFailedHookIsPendingAndRunsAgain(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token, ready, log := s.Mint(t), filepath.Join(m.Dir, "ready"), filepath.Join(m.Dir, "log")
	m.GiveToken(t, token.Text())
	m.GiveConfig(t,
		fmt.Sprintf(`joins: {default: {run: [[/bin/sh, -c, "test -e %s && { echo ran; env; } >>%s"]]}}`, ready, log))
	e2e.WantFailure(t, m.Join(t), e2e.ExitPending)
	e2e.WantTrusted(t, s, token, m.Out)

	lab.WriteFile(t, ready, "")
	m.Join(t).Expect(t, 0)
	m.Join(t).Expect(t, 0)
	seen := "\n" + lab.ReadFile(t, log)
	if strings.Count(seen, "\nran\n") != 1 || strings.Contains(seen, token.Secret) ||
		strings.Contains(seen, token.Text()) {
		t.Errorf("want one run, with no token in its environment, got:%s", seen)
	}
}
