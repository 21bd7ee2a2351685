//go:build lab

package life_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/guest/discover"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func until(t *testing.T, run *lab.Process, what string, holds func() bool) {
	t.Helper()
	lab.Eventually(t, func() error {
		if holds() {
			return nil
		} else if !run.Running() {
			t.Fatalf("ended before %s: %v", what, run.Wait(t))
		}
		return fmt.Errorf("not yet: %s\n%s", what, run.Stderr())
	})
}

func TestWatchOutlastsFailuresAndARestart(t *testing.T) {
	t.Parallel()
	s, m := lab.StartServer(t, lab.LXD), lab.NewMachine(t)
	e2e.WantFailure(t, m.Join(t, "--watch"), e2e.ExitUsage, "nothing to watch")

	instance, systemd := e2e.InInstance(t, s, m), m.Supervise(t)
	cmd := m.JoinCommand("--watch", "--json")
	watch := lab.Start(t, cmd)
	until(t, watch, "it is ready", func() bool { return slices.Contains(systemd.Heard(t), "READY=1") })
	give := func() lab.Token {
		t.Helper()
		token := s.Mint(t)
		instance.Set(t, e2e.TokenKey, token.Text())
		until(t, watch, "the token is erased", func() bool { return instance.Get(t, e2e.TokenKey) == "" })
		e2e.WantTrusted(t, s, token, m.Out)
		return token
	}
	says := func(text string) func() bool {
		return func() bool { return strings.Contains(watch.Stderr(), text) }
	}

	unknown := s.Mint(t)
	unknown.Secret = strings.Repeat("0", 64)
	instance.Set(t, e2e.TokenKey, unknown.Text())
	until(t, watch, "the refusal", says("does not know the token"))
	first := give()

	instance.Set(t, "user.tokenjoin.config", "joins: {default: {ownr: root}}")
	until(t, watch, "the mistake", says(discover.ErrBadConfig.Error()))
	instance.Set(t, "user.tokenjoin.config", "joins: {default: {files: [{path: "+m.Dir+"/made, template: x}]}}")
	until(t, watch, "the file is rendered", func() bool { return e2e.Exists(m.Dir + "/made") })
	e2e.WantRenewal(t, timer(t, m, "--force"), "renewed") // which takes the lock

	s.Revoke(t, first.Name)
	s.Stop()
	s.Start(t)
	give()
	until(t, watch, "it is at rest", func() bool { return m.Join(t).Exit == 0 })
	lab.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	if result := watch.Wait(t).Expect(t, 0); strings.Count(result.Stdout, `"joins"`) != 5 {
		t.Errorf("want one report for each of five events from %v", result)
	}
}

func TestTokenThatARestartLostIsWaitedOutOnce(t *testing.T) {
	t.Parallel()
	s, m := lab.StartServer(t, lab.LXD), lab.NewMachine(t)
	instance, first, second := e2e.InInstance(t, s, m), s.Mint(t), s.Mint(t)
	s.Stop()
	s.Start(t)

	instance.Set(t, e2e.TokenKey, first.Text())
	e2e.WantFailure(t, m.Join(t, "--if-present", "--timeout=3s"), e2e.ExitRefused)
	if result := m.Join(t, "--if-present").Expect(t, e2e.ExitRefused); strings.Contains(result.Stderr, "waiting") {
		t.Errorf("the next boot is held up again: %v", result)
	}
	timer(t, m).Expect(t, 0)

	instance.Set(t, e2e.TokenKey, second.Text())
	join := lab.Start(t, m.JoinCommand("--if-present"))
	until(t, join, "it waits", func() bool { return strings.Contains(join.Stderr(), "waiting up to") })
	instance.Set(t, e2e.TokenKey, "")
	replacement := s.Mint(t)
	instance.Set(t, e2e.TokenKey, replacement.Text())
	join.Wait(t).Expect(t, 0)
	e2e.WantTrusted(t, s, replacement, m.Out)
}
