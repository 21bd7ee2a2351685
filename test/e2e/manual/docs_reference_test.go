//go:build lab

package manual_test

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenjoin/tokenjoin/internal/cli"
	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
	"github.com/tokenjoin/tokenjoin/test/manual"
)

// commandsByName gives each command under the words that follow "tokenjoin".
func commandsByName() map[string]*cobra.Command {
	all := map[string]*cobra.Command{}
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		all[strings.TrimSpace(strings.TrimPrefix(cmd.CommandPath(), "tokenjoin"))] = cmd
		for _, child := range cmd.Commands() {
			walk(child)
		}
	}
	walk(cli.Commands())
	return all
}

func wantDocumented(t *testing.T, page string, actual, documented map[string]bool) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(actual)) {
		if !documented[name] {
			t.Errorf("%s lacks %s", page, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(documented)) {
		if !actual[name] {
			t.Errorf("%s has %s, which does not exist", page, name)
		}
	}
}

func TestManualListsEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	page, commands := manual.Read(t, "docs/reference.md"), commandsByName()
	hasFlag := func(name, flag string) bool {
		return commands[name] != nil && commands[name].LocalNonPersistentFlags().
			Lookup(strings.TrimPrefix(flag, "--")) != nil
	}
	documented := map[string]bool{}
	for _, term := range page.Terms {
		words := strings.Fields(term.Text)
		switch term.Column {
		case "Command":
			words = slices.DeleteFunc(words, func(w string) bool {
				return w == "tokenjoin" || w != strings.ToLower(w) || strings.Contains(w, "|")
			})
			documented[strings.Join(words, " ")] = true
		case "Flag":
			// A heading names its commands. A row may be for some of them, or for those below one.
			var taken bool
			for name := range commands {
				parent, _, _ := strings.Cut(name, " ")
				if named := strings.Split(term.Heading, ", "); (slices.Contains(named, name) ||
					slices.Contains(named, parent)) && hasFlag(name, words[0]) {
					documented[name+" "+words[0]], taken = true, true
				}
			}
			if !taken {
				documented[term.Heading+" "+words[0]] = true
			}
		}
	}

	actual := map[string]bool{"completion": true} // cobra adds it only when it runs
	text := lab.ReadFile(t, filepath.Join(manual.Root, page.Path))
	for name, cmd := range commands {
		if name == "" || !cmd.HasSubCommands() {
			actual[name] = true
		}
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			switch {
			case name != "":
				actual[name+" --"+flag.Name] = true
			case !hasFlag("join", flag.Name) && !strings.Contains(text, "Every command takes `--"+flag.Name+"`"):
				t.Errorf("%s lacks --%s", page.Path, flag.Name)
			}
		})
	}
	wantDocumented(t, page.Path, actual, documented)
}

// configSchema is cloud-init's, which another test keeps equal to the config's types.
type configSchema struct {
	Properties           map[string]configSchema
	Items                *configSchema
	AdditionalProperties json.RawMessage
}

func (s configSchema) addKeys(keys map[string]bool, path string) {
	switch {
	case s.Items != nil:
		s.Items.addKeys(keys, path)
	case len(s.Properties) == 0:
		keys[path[1:]] = true
	}
	for name, child := range s.Properties {
		child.addKeys(keys, path+"."+name)
	}
}

func TestManualListsEveryConfigKey(t *testing.T) {
	t.Parallel()
	var schema, join configSchema
	lab.Must(t, json.Unmarshal([]byte(lab.ReadFile(t, manual.Root+"/cloudinit/schema-tokenjoin.json")), &schema))
	top := schema.Properties["tokenjoin"]
	lab.Must(t, json.Unmarshal(top.Properties["joins"].AdditionalProperties, &join))
	actual, documented := map[string]bool{}, map[string]bool{}
	top.addKeys(actual, "")
	join.addKeys(actual, "")
	page := manual.Read(t, "docs/config.md")
	for _, term := range page.Terms {
		documented[term.Text] = true
	}
	wantDocumented(t, page.Path, actual, documented)
}

func TestManualQuotesRealMessages(t *testing.T) {
	t.Parallel()
	binary, terms := lab.ReadFile(t, lab.Binary()), manual.Read(t, "docs/troubleshooting.md").Terms
	if len(terms) == 0 {
		t.Fatal("the page quotes no message")
	}
	for _, term := range terms {
		for part := range strings.SplitSeq(term.Text, "…") {
			if !strings.Contains(binary, strings.TrimSpace(part)) {
				t.Errorf("tokenjoin never says %q", part)
			}
		}
	}
}

func TestManualHasNoBrokenLink(t *testing.T) {
	t.Parallel()
	linked, pages := map[string]bool{"README.md": true}, manual.Pages(t)
	for _, page := range pages {
		for _, link := range page.Links {
			if strings.Contains(link, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link, "#")
			target := page.Path
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Path), file)
				linked[target], linked[filepath.Join(target, "README.md")] = true, true
			}
			if !e2e.Exists(filepath.Join(manual.Root, target)) ||
				anchor != "" && !slices.Contains(manual.Read(t, target).Anchors, anchor) {
				t.Errorf("%s links to %s, which is not there", page.Path, link)
			}
		}
	}
	for _, page := range pages {
		if !linked[page.Path] {
			t.Errorf("no page links to %s", page.Path)
		}
	}
}
