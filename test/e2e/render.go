//go:build lab

package e2e

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// WithData returns a machine that holds a ticket for the fields.
func WithData(t *testing.T, texts map[string]string) Attempt {
	v, fields := SharedVault(t), map[string]any{}
	for name, text := range texts {
		fields[name] = text
	}
	path, _ := v.NewSecret(t, fields)
	return v.NewTicket(t, "--kv", path).Given(t, "")
}

type Item = map[string]any

// FromJournal runs a command that needs only the machine's journal, such as leave.
func FromJournal(t *testing.T, m *lab.Machine, verb string, args ...string) lab.Result {
	t.Helper()
	return lab.Exec(t, m.Command(append([]string{verb, "--state-dir", m.State}, args...)...))
}

func ContentsOf(t *testing.T, dir string) map[string]string {
	contents := map[string]string{}
	for path, state := range Tree(t, dir) {
		if state.Mode.IsRegular() {
			contents[strings.TrimPrefix(path, dir+"/")] = state.Content
		}
	}
	return contents
}

// JoinPair is a machine with a Vault ticket in a file for each of the joins a and b.
type JoinPair struct {
	*lab.Machine
	A, B VaultTicket
}

func NewJoinPair(t *testing.T) JoinPair {
	v := SharedVault(t)
	flags := []string{"--policy", "default", "--token-ttl", "1h"}
	m := JoinPair{lab.NewMachine(t), v.NewTicket(t, flags...), v.NewTicket(t, flags...)}
	m.Out = ""
	lab.WriteFile(t, m.Dir+"/a.token", m.A.Line)
	lab.WriteFile(t, m.Dir+"/b.token", m.B.Line)
	return m
}

// Configure gives each join its token's file and a folder, unless its settings say otherwise.
func (m JoinPair) Configure(t *testing.T, a, b Item) (path string) {
	joins := Item{}
	for name, settings := range map[string]Item{"a": a, "b": b} {
		join := Item{"source": Item{"file": m.Dir + "/" + name + ".token"}, "out": m.Dir + "/" + name}
		maps.Copy(join, settings)
		joins[name] = join
	}
	config, err := json.Marshal(Item{"joins": joins})
	lab.Must(t, err)
	return m.GiveConfig(t, string(config))
}
