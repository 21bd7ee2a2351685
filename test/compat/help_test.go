//go:build lab

package compat_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var (
	commandList = regexp.MustCompile(`(?m)^[A-Z][\w ]*[Cc]ommands:\n((?:  .*\n)+)`)
	commandLine = regexp.MustCompile(`(?m)^  (\S+)`)
	flagStart   = regexp.MustCompile(`(?m)^ {2,6}-`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  .*?(?:\(default (\S+)\))?$`)
)

// readHelp adds the flags of a command, and of every command under it, to found.
func readHelp(t *testing.T, v version, m *lab.Machine, command []string, found map[string]map[string]any) {
	help := lab.Exec(t, v.command(t, m, append(slices.Clone(command), "--help")...)).Expect(t, 0).Stdout
	_, flagList, _ := strings.Cut(help, "\nFlags:\n")
	flags := map[string]any{}
	for _, match := range flagLine.FindAllStringSubmatch(flagList, -1) {
		flags[match[2]] = map[string]any{"takes a value": match[3] != "", "default": match[4]}
		if match[1] != "" {
			flags[match[1]] = match[2]
		}
	}
	if listed := len(flagStart.FindAllString(flagList, -1)); listed == 0 || len(flags) < listed {
		t.Fatalf("read %d flags of %d in\n%s", len(flags), listed, help)
	}
	found[strings.Join(append([]string{"tokenjoin"}, command...), " ")] = flags
	for _, list := range commandList.FindAllStringSubmatch(help, -1) {
		for _, match := range commandLine.FindAllStringSubmatch(list[1], -1) {
			readHelp(t, v, m, append(slices.Clone(command), match[1]), found)
		}
	}
}

func TestEveryCommandAndFlagStays(t *testing.T) {
	t.Parallel()
	compare(t, func(tr *trial) {
		commands := map[string]map[string]any{}
		readHelp(tr.t, tr.guest, lab.NewMachine(tr.t), nil, commands)
		ttl := asJSON(commands["tokenjoin mint consul"]["--ttl"])
		if ttl != `{"default":"10m0s","takes a value":true}` {
			tr.t.Errorf("read --ttl of mint consul as %s", ttl)
		}
		tr.observe("help", commands)
	}, allCurrent)
}
