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

func TestUsersFilesOutliveLeaveAndReset(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"leave", "reset"} {
		a, dir := e2e.WithData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
		file := func(name string) e2e.Item { return e2e.Item{"path": dir + "/" + name, "template": "{{.data.key}}"} }
		lab.Must(t, os.Chmod(lab.WriteFile(t, dir+"/packaged", "defaults"), 0o640))
		giveFiles(t, a.Machine, nil, file("ours"), file("dropped"), file("reused"), file("packaged"))
		joined := a.Join(t)
		a.WantJoined(t, joined)
		if lab.ReadFile(t, dir+"/packaged") != "s3cr3t" || !strings.Contains(joined.Stderr, dir+"/packaged") {
			t.Errorf("want the file replaced, and a warning, from %v", joined)
		}
		giveFiles(t, a.Machine, nil, file("ours"), file("packaged"))
		lab.WriteFile(t, dir+"/reused", "mine")
		a.Join(t).Expect(t, 0)

		result := e2e.FromJournal(t, a.Machine, verb, "--json").Expect(t, 0)
		got, want := e2e.ContentsOf(t, dir), map[string]string{"reused": "mine", "packaged": "defaults"}
		if !maps.Equal(got, want) || e2e.Tree(t, dir)[dir+"/packaged"].Mode != 0o640 ||
			!strings.Contains(result.Stdout, dir+"/reused") {
			t.Errorf("%v is left after %v", got, result)
		}
	}
}

func TestUsersFilesAfterAKilledRender(t *testing.T) {
	t.Parallel()
	a, dir := e2e.WithData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	a.WantJoined(t, a.Join(t))
	journal := filepath.Join(a.State, "default.json")
	joined := lab.ReadFile(t, journal)
	lab.WriteFile(t, dir+"/packaged", "defaults")
	giveFiles(t, a.Machine, nil,
		e2e.Item{"path": dir + "/new", "template": "{{.data.key}}"},
		e2e.Item{"path": dir + "/packaged", "template": "{{.data.key}}"})
	var killer lab.Killer
	for killed := true; killed; {
		lab.WriteFile(t, journal, joined)
		killed = killer.Run(t, a.JoinCommand()).Killed
		e2e.FromJournal(t, a.Machine, "reset").Expect(t, 0)
		for name, content := range e2e.ContentsOf(t, dir) {
			if strings.Contains(content, "s3cr3t") || lab.ReadFile(t, dir+"/packaged") != "defaults" {
				t.Fatalf("after a kill at step %d, %s holds %q", killer.Step, name, content)
			}
		}
	}
}

func rendering(paths ...string) e2e.Item {
	var files []e2e.Item
	for _, path := range paths {
		files = append(files, e2e.Item{"path": path, "template": "{{.token}}"})
	}
	return e2e.Item{"files": files}
}

func TestCollidingPathsAreRefusedUnspent(t *testing.T) {
	t.Parallel()
	m := e2e.NewJoinPair(t)
	dir, link := m.Dir, m.Dir+"/link"
	lab.Must(t, os.Symlink(dir, link))
	for name, c := range map[string][2]e2e.Item{
		"one path":            {rendering(dir + "/x"), rendering(dir + "/x")},
		"through a link":      {rendering(dir + "/new/x"), rendering(link + "/new/x")},
		"twice in one join":   {rendering(dir+"/x", link+"/x"), nil},
		"its own, by a link":  {rendering(link + "/a/tokenjoin.token"), nil},
		"journal, by a link":  {rendering(link + "/state/a.json"), nil},
		"another's own":       {rendering(dir + "/b/tokenjoin.token"), nil},
		"own under another's": {nil, rendering(dir + "/a/tokenjoin.env")},
		"one out":             {nil, {"out": dir + "/a"}},
		"one out, by a link":  {nil, {"out": link + "/a"}},
		"its token":           {rendering(dir + "/a.token"), nil},
		"another's token":     {rendering(link + "/b.token"), nil},
		"the config":          {rendering(m.Configure(t, nil, nil)), nil},
	} {
		m.Configure(t, c[0], c[1])
		e2e.WantFailure(t, m.Check(t, "a"), e2e.ExitUsage, dir)
		if e2e.WantFailure(t, m.Join(t, "a"), e2e.ExitUsage, dir); !m.A.Live(t) {
			t.Fatalf("%s: the ticket was spent", name)
		}
	}
	m.Configure(t, rendering(dir+"/x"), rendering(dir+"/y"))
	m.Join(t).Expect(t, 0)
}

func TestCollidingPathsOnAJoinedMachine(t *testing.T) {
	t.Parallel()
	m := e2e.NewJoinPair(t)
	hook, activations := countActivations(t)
	m.Configure(t, rendering(m.Dir+"/x"), nil)
	m.Join(t).Expect(t, 0)
	maps.Copy(hook, rendering(m.Dir+"/x"))
	config := m.Configure(t, hook, hook)
	m.Join(t).Expect(t, 0)
	ran := activations()
	if again := m.Join(t).Expect(t, 0); activations() != ran || !strings.Contains(again.Stdout, m.Dir+"/x") {
		t.Errorf("want no hook, and a note, from %v", again)
	}
	e2e.FromJournal(t, m.Machine, "renew", "--force", "--config", config).Expect(t, 0)
	if lab.ReadFile(t, m.Dir+"/x") != lab.ReadFile(t, m.Dir+"/b/tokenjoin.token") {
		t.Error("the later join does not keep the path")
	}
	if e2e.FromJournal(t, m.Machine, "leave", "--all", "--config", config).Expect(t, 0); e2e.Exists(m.Dir + "/x") {
		t.Error("the rendered token is still there")
	}
}

func TestCheckKnowsWhatAnEarlierJoinWrites(t *testing.T) {
	t.Parallel()
	m, v := e2e.NewJoinPair(t), e2e.SharedVault(t)
	lab.Must(t, os.Remove(m.Dir+"/b.token"))
	path, _ := v.NewSecret(t, map[string]any{"ticket": m.B.Line})
	lab.WriteFile(t, m.Dir+"/a.token", v.Mint(t, "--kv", path))
	first, activations := countActivations(t)
	first["files"] = []e2e.Item{{"path": m.Dir + "/b.token", "template": "{{.data.ticket}}"},
		{"path": m.Dir + "/ca", "template": "{{.ca}}"}}
	second := func(key string, value any) e2e.Item { return e2e.Item{"after": []string{"a"}, key: value} }
	given := e2e.Item{"file": lab.WriteFile(t, m.Dir+"/given.token", m.B.Line)}
	withCA := func(path string) e2e.Item {
		settings := second("vault", e2e.Item{"ca_file": path})
		settings["source"] = given
		return settings
	}
	login := second("vault", e2e.Item{"ca_file": v.CAFile, "jwt": e2e.Item{"role": "web", "file": m.Dir + "/ca"}})
	login["source"], login["addresses"] = e2e.Item{"file": m.Dir + "/none"}, []string{v.Address()}

	m.Configure(t, first, withCA(m.Dir+"/ca.typo"))
	if result := m.Check(t); result.Exit == 0 || strings.Contains(result.Stderr, "kernel") {
		t.Errorf("want a plain missing file from %v", result)
	}
	for _, settings := range []e2e.Item{withCA(m.Dir + "/ca"), withCA(m.Dir + "/a/tokenjoin-ca.pem"), login,
		second("vault", e2e.Item{"ca_file": m.Dir + "/ca"})} {
		m.Configure(t, first, settings)
		m.Check(t).Expect(t, 0)
	}
	m.Join(t).Expect(t, 0)
	if m.Join(t).Expect(t, 0); m.B.Live(t) || e2e.Exists(m.Dir+"/b.token") || activations() != 1 {
		t.Errorf("want the rendered ticket spent and gone for good, and one activation, not %d", activations())
	}
}
