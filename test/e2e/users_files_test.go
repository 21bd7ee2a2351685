package e2e_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// fromJournal runs a command that needs only the machine's journal, such as leave.
func fromJournal(t *testing.T, m *lab.Machine, verb string, args ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, m.Command(append([]string{verb, "--state-dir", m.State}, args...)...))
}

func contentsOf(t *testing.T, dir string) map[string]string {
	contents := map[string]string{}
	for path, state := range tree(t, dir) {
		if state.mode.IsRegular() {
			contents[strings.TrimPrefix(path, dir+"/")] = state.content
		}
	}
	return contents
}

func TestUsersFilesOutliveLeaveAndReset(t *testing.T) {
	t.Parallel()
	for _, verb := range []string{"leave", "reset"} {
		a, dir := withData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
		file := func(name string) item { return item{"path": dir + "/" + name, "template": "{{.data.key}}"} }
		lab.Must(t, os.Chmod(lab.WriteFile(t, dir+"/packaged", "defaults"), 0o640))
		giveFiles(t, a.Machine, nil, file("ours"), file("dropped"), file("reused"), file("packaged"))
		joined := a.Join(t)
		a.wantJoined(t, joined)
		if lab.ReadFile(t, dir+"/packaged") != "s3cr3t" || !strings.Contains(joined.Stderr, dir+"/packaged") {
			t.Errorf("want the file replaced, and a warning, from %v", joined)
		}
		giveFiles(t, a.Machine, nil, file("ours"), file("packaged"))
		lab.WriteFile(t, dir+"/reused", "mine")
		a.Join(t).Expect(t, 0)

		result := fromJournal(t, a.Machine, verb, "--json").Expect(t, 0)
		got, want := contentsOf(t, dir), map[string]string{"reused": "mine", "packaged": "defaults"}
		if !maps.Equal(got, want) || tree(t, dir)[dir+"/packaged"].mode != 0o640 || !strings.Contains(result.Stdout, dir+"/reused") {
			t.Errorf("%v is left after %v", got, result)
		}
	}
}

func TestUsersFilesAfterAKilledRender(t *testing.T) {
	t.Parallel()
	a, dir := withData(t, map[string]string{"key": "s3cr3t"}), lab.Dir(t)
	a.wantJoined(t, a.Join(t))
	journal := filepath.Join(a.State, "default.json")
	joined := lab.ReadFile(t, journal)
	lab.WriteFile(t, dir+"/packaged", "defaults")
	giveFiles(t, a.Machine, nil,
		item{"path": dir + "/new", "template": "{{.data.key}}"}, item{"path": dir + "/packaged", "template": "{{.data.key}}"})
	for step, killed := 1, true; killed; step++ {
		lab.WriteFile(t, journal, joined)
		killed = lab.Trace{KillAfter: step}.Run(t, a.JoinCommand()).Killed
		fromJournal(t, a.Machine, "reset").Expect(t, 0)
		for name, content := range contentsOf(t, dir) {
			if strings.Contains(content, "s3cr3t") || lab.ReadFile(t, dir+"/packaged") != "defaults" {
				t.Fatalf("after a kill at step %d, %s holds %q", step, name, content)
			}
		}
	}
}

// joinPair is a machine with a Vault ticket in a file for each of the joins a and b.
type joinPair struct {
	*lab.Machine
	a, b vaultTicket
}

func newJoinPair(t *testing.T) joinPair {
	v := sharedVault(t)
	flags := []string{"--policy", "default", "--token-ttl", "1h"}
	m := joinPair{lab.NewMachine(t), v.newTicket(t, flags...), v.newTicket(t, flags...)}
	m.Out = ""
	lab.WriteFile(t, m.Dir+"/a.token", m.a.line)
	lab.WriteFile(t, m.Dir+"/b.token", m.b.line)
	return m
}

// configure gives each join its token's file and a folder, unless its settings say otherwise.
func (m joinPair) configure(t *testing.T, a, b item) (path string) {
	joins := item{}
	for name, settings := range map[string]item{"a": a, "b": b} {
		join := item{"source": item{"file": m.Dir + "/" + name + ".token"}, "out": m.Dir + "/" + name}
		maps.Copy(join, settings)
		joins[name] = join
	}
	config, err := json.Marshal(item{"joins": joins})
	lab.Must(t, err)
	return m.GiveConfig(t, string(config))
}

func rendering(paths ...string) item {
	var files []item
	for _, path := range paths {
		files = append(files, item{"path": path, "template": "{{.token}}"})
	}
	return item{"files": files}
}

func TestCollidingPathsAreRefusedUnspent(t *testing.T) {
	t.Parallel()
	m := newJoinPair(t)
	dir, link := m.Dir, m.Dir+"/link"
	lab.Must(t, os.Symlink(dir, link))
	for name, c := range map[string][2]item{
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
		"the config":          {rendering(m.configure(t, nil, nil)), nil},
	} {
		m.configure(t, c[0], c[1])
		wantFailure(t, m.Check(t, "a"), exitUsage, dir)
		if wantFailure(t, m.Join(t, "a"), exitUsage, dir); !m.a.live(t) {
			t.Fatalf("%s: the ticket was spent", name)
		}
	}
	m.configure(t, rendering(dir+"/x"), rendering(dir+"/y"))
	m.Join(t).Expect(t, 0)
}

func TestCollidingPathsOnAJoinedMachine(t *testing.T) {
	t.Parallel()
	m := newJoinPair(t)
	hook, activations := countActivations(t)
	m.configure(t, rendering(m.Dir+"/x"), nil)
	m.Join(t).Expect(t, 0)
	maps.Copy(hook, rendering(m.Dir+"/x"))
	config := m.configure(t, hook, hook)
	m.Join(t).Expect(t, 0)
	ran := activations()
	if again := m.Join(t).Expect(t, 0); activations() != ran || !strings.Contains(again.Stdout, m.Dir+"/x") {
		t.Errorf("want no hook, and a note, from %v", again)
	}
	fromJournal(t, m.Machine, "renew", "--force", "--config", config).Expect(t, 0)
	if lab.ReadFile(t, m.Dir+"/x") != lab.ReadFile(t, m.Dir+"/b/tokenjoin.token") {
		t.Error("the later join does not keep the path")
	}
	if fromJournal(t, m.Machine, "leave", "--all", "--config", config).Expect(t, 0); exists(m.Dir + "/x") {
		t.Error("the rendered token is still there")
	}
}

func TestCheckKnowsWhatAnEarlierJoinWrites(t *testing.T) {
	t.Parallel()
	m, v := newJoinPair(t), sharedVault(t)
	lab.Must(t, os.Remove(m.Dir+"/b.token"))
	path, _ := v.newSecret(t, map[string]any{"ticket": m.b.line})
	lab.WriteFile(t, m.Dir+"/a.token", v.Mint(t, "--kv", path))
	first, activations := countActivations(t)
	first["files"] = []item{{"path": m.Dir + "/b.token", "template": "{{.data.ticket}}"}, {"path": m.Dir + "/ca", "template": "{{.ca}}"}}
	second := func(key string, value any) item { return item{"after": []string{"a"}, key: value} }
	given := item{"file": lab.WriteFile(t, m.Dir+"/given.token", m.b.line)}
	withCA := func(path string) item {
		settings := second("vault", item{"ca_file": path})
		settings["source"] = given
		return settings
	}
	login := second("vault", item{"ca_file": v.CAFile, "jwt": item{"role": "web", "file": m.Dir + "/ca"}})
	login["source"], login["addresses"] = item{"file": m.Dir + "/none"}, []string{v.Address()}

	m.configure(t, first, withCA(m.Dir+"/ca.typo"))
	if result := m.Check(t); result.Exit == 0 || strings.Contains(result.Stderr, "kernel") {
		t.Errorf("want a plain missing file from %v", result)
	}
	for _, settings := range []item{withCA(m.Dir + "/ca"), withCA(m.Dir + "/a/tokenjoin-ca.pem"), login, second("vault", item{"ca_file": m.Dir + "/ca"})} {
		m.configure(t, first, settings)
		m.Check(t).Expect(t, 0)
	}
	m.Join(t).Expect(t, 0)
	if m.Join(t).Expect(t, 0); m.b.live(t) || exists(m.Dir+"/b.token") || activations() != 1 {
		t.Errorf("want the rendered ticket spent and gone for good, and one activation, not %d", activations())
	}
}
