//go:build lab

package vault_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// countActivations returns settings with a hook, and a way to ask how often it has run.
func countActivations(t *testing.T) (settings e2e.Item, count func() int) {
	log := lab.WriteFile(t, filepath.Join(lab.Dir(t), "log"), "")
	return e2e.Item{"run": [][]string{{"/bin/sh", "-c", `echo >>"$0"`, log}}}, func() int {
		return len(lab.ReadFile(t, log))
	}
}

func TestRenderRestoresAndLeavesAlone(t *testing.T) {
	t.Parallel()
	a, dir := e2e.WithData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	settings, activations := countActivations(t)
	file, other := filepath.Join(dir, "app", "key"), filepath.Join(dir, "other")
	giveFiles(t, a.Machine, settings,
		e2e.Item{"path": file, "mode": "0640", "owner": lab.User, "template": "{{.data.key}}"},
		e2e.Item{"path": other, "template": "{{.join}}"})
	a.WantJoined(t, a.Join(t))
	untouched := e2e.Tree(t, dir)[other]
	if untouched.Content != "default" || untouched.Mode != 0o600 {
		t.Errorf("%s is %+v", other, untouched)
	}

	for i, upset := range []func() error{
		func() error { return nil },
		func() error { return os.RemoveAll(filepath.Dir(file)) },
		func() error { return os.WriteFile(file, []byte("edited"), 0) },
		func() error { return os.Chmod(file, 0o666) },
		func() error { return os.Chown(file, 0, 0) },
	} {
		lab.Must(t, upset())
		run := lab.Trace{}.Run(t, a.JoinCommand())
		run.Expect(t, 0)
		now := e2e.Tree(t, dir)
		if got := now[file]; got.Content != "s3cr3t" || got.Mode != 0o640 ||
			got.Owner != [2]uint32{lab.UserID, lab.UserID} || now[other] != untouched {
			t.Errorf("upset %d left %+v", i, now)
		}
		a.Join(t).Expect(t, 0)
		if !maps.Equal(now, e2e.Tree(t, dir)) || activations() != i+1 || run.Count("connect") != 0 {
			t.Errorf("upset %d: a rewrite, or %d activations, or %d connections", i, activations(),
				run.Count("connect"))
		}
	}

	before, ran := e2e.Tree(t, dir), activations()
	giveFiles(t, a.Machine, settings, e2e.Item{"path": other, "template": `{{index . "join"}}`})
	if a.Join(t).Expect(t, 0); !maps.Equal(before, e2e.Tree(t, dir)) || activations() != ran {
		t.Error("another template for the same text rewrote a file, or ran the hook")
	}
}

func TestRenderMistakesBeforeSpending(t *testing.T) {
	t.Parallel()
	a := e2e.WithData(t, map[string]string{"key": "s3cr3t"})
	file, readOnly := filepath.Join(a.Dir, "key"), filepath.Join(a.Dir, "fixed")
	lab.MakeReadOnly(t, readOnly)
	for _, c := range []struct {
		word  string
		exit  int
		files []e2e.Item
	}{
		{"unclosed action", e2e.ExitUsage, []e2e.Item{{"path": file, "template": "{{.data.key"}}},
		{`"jsno" not defined`, e2e.ExitUsage,
			[]e2e.Item{{"path": file, "format": "env", "values": e2e.Item{"A": "{{jsno .data}}"}}}},
		{"absolute", e2e.ExitUsage, []e2e.Item{{"path": "key", "template": "x"}}},
		{"octal", e2e.ExitUsage, []e2e.Item{{"path": file, "template": "x", "mode": "4755"}}},
		{"nobody-here", e2e.ExitUsage, []e2e.Item{{"path": file, "template": "x", "owner": "nobody-here"}}},
		{"format must be", e2e.ExitUsage, []e2e.Item{{"path": file, "format": "toml"}}},
		{"name of a variable", e2e.ExitUsage,
			[]e2e.Item{{"path": file, "format": "env", "values": e2e.Item{"A;B": "x"}}}},
		{"needs a name", e2e.ExitUsage,
			[]e2e.Item{{"path": file, "format": "kubernetes-secret", "values": e2e.Item{"a": "x"}}}},
		{"writes itself", e2e.ExitUsage, []e2e.Item{{"path": a.Out + "/tokenjoin.env", "template": "x"}}},
		{"absolute", e2e.ExitUsage, []e2e.Item{{"path": a.Out + "/./tokenjoin.env", "template": "x"}}},
		{"writes itself", e2e.ExitUsage, []e2e.Item{{"path": a.State + "/default.json", "template": "x"}}},
		{"path", e2e.ExitUsage, []e2e.Item{{"path": file, "template": "x"}, {"path": file, "template": "y"}}},
		{"read-only", e2e.ExitLocal, []e2e.Item{{"path": readOnly + "/key", "template": "x"}}},
		{a.Home, e2e.ExitLocal, []e2e.Item{{"path": a.Home, "template": "x"}}},
	} {
		t.Run(c.word, func(t *testing.T) {
			giveFiles(t, a.Machine, nil, c.files...)
			e2e.WantFailure(t, a.Check(t), c.exit, c.word)
			result := a.Join(t)
			e2e.WantFailure(t, result, c.exit, c.word)
			a.WantUnspent(t, result)
		})
	}
}

func TestRenderMistakesAfterSpending(t *testing.T) {
	t.Parallel()
	a, dir := e2e.WithData(t, map[string]string{"key": "s3cr3t", "binary": "s3cr3t\x00"}), lab.Dir(t)
	settings, activations := countActivations(t)
	run := func(template string) lab.Result {
		giveFiles(t, a.Machine, settings, e2e.Item{"path": dir + "/good", "template": "x"},
			e2e.Item{"path": dir + "/key", "template": template})
		return a.Join(t)
	}
	for template, word := range map[string]string{
		"{{.data.typo}}":                 `no field "typo"`,
		`{{index .data "typo"}}`:         "no field",
		"{{range .data.key}}{{end}}":     ".data.key",
		"{{shell .data.binary}}":         "NUL",
		"{{range 9999999}}{{$}}{{end}}":  "4 MiB",
		"{{slice .data.key 0 99 | len}}": "slice",
	} {
		result := run(template)
		e2e.WantFailure(t, result, e2e.ExitLocal, word, dir+"/key", "no new token")
		if strings.Contains(result.Stderr, "s3cr3t") || len(e2e.Tree(t, dir)) != 1 || activations() != 0 {
			t.Errorf("the secret was shown, a file written or the hook run by %v", result)
		}
	}
	a.WantJoined(t, run("{{.data.key}}"))
	if got := lab.ReadFile(t, dir+"/key"); got != "s3cr3t" || activations() != 1 {
		t.Errorf("rendered %q, with %d activations", got, activations())
	}
}

func TestRenderSurvivesAKill(t *testing.T) {
	t.Parallel()
	a, dir := e2e.WithData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	settings, activations := countActivations(t)
	giveFiles(t, a.Machine, settings, e2e.Item{"path": dir + "/key", "template": "{{.data.key}}"})
	a.WantJoined(t, a.Join(t))
	var killer lab.Killer
	for killed := true; killed; {
		ran := activations()
		lab.WriteFile(t, dir+"/key", "edited")
		killed = killer.Run(t, a.JoinCommand()).Killed
		a.Join(t).Expect(t, 0)
		if now := e2e.Tree(t, dir); now[dir+"/key"].Content != "s3cr3t" || len(now) != 2 || activations() == ran {
			t.Fatalf("a kill at step %d left %v, and %d activations", killer.Step, now, activations()-ran)
		}
	}
}

func TestRenderForOtherTargets(t *testing.T) {
	t.Parallel()
	t.Run("lxd", func(t *testing.T) {
		m, s := lab.NewMachine(t), e2e.SharedServer(t, lab.LXD)
		m.GiveToken(t, s.Mint(t).Text())
		giveFiles(t, m, nil, e2e.Item{"path": m.Dir + "/all",
			"template": "{{.address}}\n{{.client_cert}}{{.client_key}}{{.server_cert}}"})
		m.Join(t).Expect(t, 0)
		got := lab.ReadFile(t, m.Dir+"/all")
		for _, want := range []string{s.Address, lab.ReadFile(t, m.Out+"/client.crt"),
			lab.ReadFile(t, m.Out+"/client.key"), s.Identity(t).Certificate} {
			if !strings.Contains(got, want) {
				t.Errorf("want %q in the rendered file", want)
			}
		}
	})
	t.Run("consul", func(t *testing.T) {
		c := e2e.SharedConsul(t)
		k := c.NewTicket(t)
		a := k.Given(t)
		giveFiles(t, a.Machine, nil, e2e.Item{"path": a.Dir + "/all", "format": "json"})
		a.WantJoined(t, a.Join(t))
		got := e2e.ReadJSON[map[string]string](t, a.Dir+"/all")
		c.WantNodeToken(t, got["token"], k.Node)
		if got["node"] != k.Node || got["gossip_key"] != c.GossipKey ||
			!strings.Contains(got["ca"], strings.TrimSpace(lab.ReadFile(t, c.CAFile))) {
			t.Errorf("rendered %v", got)
		}
	})
}
