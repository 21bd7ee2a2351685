package e2e_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// countActivations returns settings with a hook, and a way to ask how often it has run.
func countActivations(t *testing.T) (settings item, count func() int) {
	log := lab.WriteFile(t, filepath.Join(lab.Dir(t), "log"), "")
	return item{"run": [][]string{{"/bin/sh", "-c", `echo >>"$0"`, log}}}, func() int { return len(lab.ReadFile(t, log)) }
}

func TestRenderRestoresAndLeavesAlone(t *testing.T) {
	t.Parallel()
	a, dir := withData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	settings, activations := countActivations(t)
	file, other := filepath.Join(dir, "app", "key"), filepath.Join(dir, "other")
	giveFiles(t, a.Machine, settings,
		item{"path": file, "mode": "0640", "owner": lab.User, "template": "{{.data.key}}"}, item{"path": other, "template": "{{.join}}"})
	a.wantJoined(t, a.Join(t))
	untouched := tree(t, dir)[other]
	if untouched.content != "default" || untouched.mode != 0o600 {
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
		now := tree(t, dir)
		if got := now[file]; got.content != "s3cr3t" || got.mode != 0o640 || got.owner != [2]uint32{lab.UserID, lab.UserID} || now[other] != untouched {
			t.Errorf("upset %d left %+v", i, now)
		}
		a.Join(t).Expect(t, 0)
		if !maps.Equal(now, tree(t, dir)) || activations() != i+1 || run.Count("connect") != 0 {
			t.Errorf("upset %d: a rewrite, or %d activations, or %d connections", i, activations(), run.Count("connect"))
		}
	}

	before, ran := tree(t, dir), activations()
	giveFiles(t, a.Machine, settings, item{"path": other, "template": `{{index . "join"}}`})
	if a.Join(t).Expect(t, 0); !maps.Equal(before, tree(t, dir)) || activations() != ran {
		t.Error("another template for the same text rewrote a file, or ran the hook")
	}
}

func TestRenderMistakesBeforeSpending(t *testing.T) {
	t.Parallel()
	a := withData(t, map[string]string{"key": "s3cr3t"})
	file, readOnly := filepath.Join(a.Dir, "key"), filepath.Join(a.Dir, "fixed")
	lab.MakeReadOnly(t, readOnly)
	for _, c := range []struct {
		word  string
		exit  int
		files []item
	}{
		{"unclosed action", exitUsage, []item{{"path": file, "template": "{{.data.key"}}},
		{`"jsno" not defined`, exitUsage, []item{{"path": file, "format": "env", "values": item{"A": "{{jsno .data}}"}}}},
		{"absolute", exitUsage, []item{{"path": "key", "template": "x"}}},
		{"octal", exitUsage, []item{{"path": file, "template": "x", "mode": "4755"}}},
		{"nobody-here", exitUsage, []item{{"path": file, "template": "x", "owner": "nobody-here"}}},
		{"format must be", exitUsage, []item{{"path": file, "format": "toml"}}},
		{"name of a variable", exitUsage, []item{{"path": file, "format": "env", "values": item{"A;B": "x"}}}},
		{"needs a name", exitUsage, []item{{"path": file, "format": "kubernetes-secret", "values": item{"a": "x"}}}},
		{"writes itself", exitUsage, []item{{"path": a.Out + "/tokenjoin.env", "template": "x"}}},
		{"absolute", exitUsage, []item{{"path": a.Out + "/./tokenjoin.env", "template": "x"}}},
		{"writes itself", exitUsage, []item{{"path": a.State + "/default.json", "template": "x"}}},
		{"path", exitUsage, []item{{"path": file, "template": "x"}, {"path": file, "template": "y"}}},
		{"read-only", exitLocal, []item{{"path": readOnly + "/key", "template": "x"}}},
		{a.Home, exitLocal, []item{{"path": a.Home, "template": "x"}}},
	} {
		t.Run(c.word, func(t *testing.T) {
			giveFiles(t, a.Machine, nil, c.files...)
			wantFailure(t, a.Check(t), c.exit, c.word)
			result := a.Join(t)
			wantFailure(t, result, c.exit, c.word)
			a.wantUnspent(t, result)
		})
	}
}

func TestRenderMistakesAfterSpending(t *testing.T) {
	t.Parallel()
	a, dir := withData(t, map[string]string{"key": "s3cr3t", "binary": "s3cr3t\x00"}), lab.Dir(t)
	settings, activations := countActivations(t)
	run := func(template string) lab.Result {
		giveFiles(t, a.Machine, settings, item{"path": dir + "/good", "template": "x"}, item{"path": dir + "/key", "template": template})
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
		wantFailure(t, result, exitLocal, word, dir+"/key", "no new token")
		if strings.Contains(result.Stderr, "s3cr3t") || len(tree(t, dir)) != 1 || activations() != 0 {
			t.Errorf("the secret was shown, a file written or the hook run by %v", result)
		}
	}
	a.wantJoined(t, run("{{.data.key}}"))
	if got := lab.ReadFile(t, dir+"/key"); got != "s3cr3t" || activations() != 1 {
		t.Errorf("rendered %q, with %d activations", got, activations())
	}
}

func TestRenderSurvivesAKill(t *testing.T) {
	t.Parallel()
	a, dir := withData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	settings, activations := countActivations(t)
	giveFiles(t, a.Machine, settings, item{"path": dir + "/key", "template": "{{.data.key}}"})
	a.wantJoined(t, a.Join(t))
	for step, killed := 1, true; killed; step++ {
		ran := activations()
		lab.WriteFile(t, dir+"/key", "edited")
		killed = lab.Trace{KillAfter: step}.Run(t, a.JoinCommand()).Killed
		a.Join(t).Expect(t, 0)
		if now := tree(t, dir); now[dir+"/key"].content != "s3cr3t" || len(now) != 2 || activations() == ran {
			t.Fatalf("a kill at step %d left %v, and %d activations", step, now, activations()-ran)
		}
	}
}

func TestRenderForOtherTargets(t *testing.T) {
	t.Parallel()
	t.Run("lxd", func(t *testing.T) {
		m, s := lab.NewMachine(t), sharedServer(t, lab.LXD)
		m.GiveToken(t, s.Mint(t).Text())
		giveFiles(t, m, nil, item{"path": m.Dir + "/all", "template": "{{.address}}\n{{.client_cert}}{{.client_key}}{{.server_cert}}"})
		m.Join(t).Expect(t, 0)
		got := lab.ReadFile(t, m.Dir+"/all")
		for _, want := range []string{s.Address, lab.ReadFile(t, m.Out+"/client.crt"), lab.ReadFile(t, m.Out+"/client.key"), s.Identity(t).Certificate} {
			if !strings.Contains(got, want) {
				t.Errorf("want %q in the rendered file", want)
			}
		}
	})
	t.Run("consul", func(t *testing.T) {
		c := sharedConsul(t)
		k := c.newTicket(t)
		a := k.given(t)
		giveFiles(t, a.Machine, nil, item{"path": a.Dir + "/all", "format": "json"})
		a.wantJoined(t, a.Join(t))
		got := readJSON[map[string]string](t, a.Dir+"/all")
		c.wantNodeToken(t, got["token"], k.node)
		if got["node"] != k.node || got["gossip_key"] != c.GossipKey || !strings.Contains(got["ca"], strings.TrimSpace(lab.ReadFile(t, c.CAFile))) {
			t.Errorf("rendered %v", got)
		}
	})
}
