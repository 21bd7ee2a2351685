//go:build lab

package sources_test

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestTokenAsPeoplePasteIt(t *testing.T) {
	wrap := func(text, newline string) string {
		return regexp.MustCompile(`.{1,64}`).ReplaceAllString(text, "${0}"+newline)
	}
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		for name, paste := range map[string]func(output, text string) string{
			"blanks":        func(_, text string) string { return "\n \t" + text + " \n\n" },
			"double quotes": func(_, text string) string { return `"` + text + `"` + "\n" },
			"single quotes": func(_, text string) string { return "'" + text + "'" },
			"CRLF":          func(_, text string) string { return text + "\r\n" },
			"BOM":           func(_, text string) string { return "\ufeff" + text },
			"wrapped":       func(_, text string) string { return wrap(text, "\n") },
			"lost padding":  func(_, text string) string { return strings.TrimRight(text, "=") },
			"whole output":  func(output, _ string) string { return output },
			"all of the rest": func(_, text string) string {
				return "\ufeffClient a certificate add token:\r\n" + wrap(text, "\r\n  ")
			},
		} {
			t.Run(name, func(t *testing.T) {
				var output, text string
				// The length of the name decides whether there is any padding to lose.
				for name := lab.UniqueName("client"); !strings.HasSuffix(text, "="); name += "x" {
					output = s.Admin(t, s.TrustAddArgs(name)...)
					fields := strings.Fields(output)
					text = fields[len(fields)-1]
				}
				m := lab.NewMachine(t)
				m.GiveToken(t, paste(output, text))
				m.Join(t).Expect(t, 0)
				e2e.WantTrusted(t, s, lab.ParseToken(t, output), m.Out)
			})
		}
	})
}

func TestTokenOnStandardInput(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, m *lab.Machine) {
		token := s.Mint(t)
		cmd := m.JoinCommand("--token-file", "-")
		cmd.Stdin = strings.NewReader(token.Text() + "\n")
		lab.Exec(t, cmd).Expect(t, 0)
		e2e.WantTrusted(t, s, token, m.Out)
	})
}

func TestBadTokenText(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	token := s.Mint(t)
	text, unpinned := token.Text(), token
	unpinned.Fingerprint = ""
	for name, bad := range map[string]struct{ text, cause string }{
		"end cut off":    {text[:len(text)-30], "truncated"},
		"start cut off":  {text[40:], "token"},
		"prose":          {"ask the operator for it", "token"},
		"other JSON":     {base64.StdEncoding.EncodeToString([]byte(`{"a":1}`)), "token"},
		"binary":         {"\x00\xff\xfe\x01", "token"},
		"no fingerprint": {unpinned.Text(), "fingerprint"},
		"too long":       {strings.Repeat("A", 64<<10+1), "64 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			m := lab.NewMachine(t)
			path := m.GiveToken(t, bad.text)
			result := m.Join(t)
			e2e.WantFailure(t, result, e2e.ExitUsage, bad.cause)
			if lab.ReadFile(t, path) != bad.text {
				t.Error("the token file was changed")
			}
			if shown := result.Stdout + result.Stderr; strings.Contains(shown, token.Secret) ||
				strings.Contains(shown, text[200:230]) {
				t.Errorf("part of the token is shown by %v", result)
			}
			e2e.WantLive(t, s, token)
		})
	}
}

func TestBadConfig(t *testing.T) {
	t.Parallel()
	s := e2e.SharedServer(t, lab.LXD)
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	var crowd strings.Builder
	for i := range 257 {
		fmt.Fprintf(&crowd, "  j%d: {}\n", i)
	}
	for name, bad := range map[string]struct {
		yaml  string
		words []string
	}{
		"unknown key":        {"joins:\n  default:\n    onwer: app\n", []string{"config.yaml", "onwer", "owner"}},
		"unknown nested key": {"joins:\n  default:\n    lxd: {porject: a}\n", []string{"porject", "project"}},
		"wrong type":         {"joins:\n  default:\n    out: [a]\n", []string{"config.yaml"}},
		"not YAML":           {"joins: {", []string{"config.yaml"}},
		"unknown owner":      {"joins: {default: {owner: nobody-here}}", []string{"nobody-here"}},
		"bad address":        {"joins: {default: {addresses: ['a b:c']}}", []string{"address", "HOST:PORT"}},
		"path as join name":  {"joins: {../up: {}}", []string{"../up"}},
		"path as remote":     {"joins: {default: {lxd: {remote: ../up}}}", []string{"remote"}},
		"alias bomb":         {bomb, nil},
		"too deep":           {"joins: " + strings.Repeat("[", 5000) + strings.Repeat("]", 5000), nil},
		"too long":           {"# " + strings.Repeat("a", 1<<20), []string{"1 MiB"}},
		"too many joins":     {"joins:\n" + crowd.String(), []string{"256"}},
	} {
		t.Run(name, func(t *testing.T) {
			m, token := lab.NewMachine(t), s.Mint(t)
			m.GiveToken(t, token.Text())
			m.GiveConfig(t, bad.yaml)
			result := m.Join(t)
			e2e.WantFailure(t, result, e2e.ExitUsage, bad.words...)
			if strings.HasSuffix(name, " key") && !regexp.MustCompile(`(line |:)3\b`).MatchString(result.Stderr) {
				t.Errorf("want line 3 named by %v", result)
			}
			e2e.WantLive(t, s, token)
		})
	}
}

func TestNoTokenAnywhere(t *testing.T) {
	t.Parallel()
	m := lab.NewMachine(t)
	e2e.WantFailure(t, m.Join(t, e2e.Briefly), e2e.ExitNoToken)
	m.Join(t, "--if-present").Expect(t, 0)
	missing := filepath.Join(m.Dir, "missing")
	e2e.WantFailure(t, m.Join(t, e2e.Briefly, "--token-file", missing), e2e.ExitNoToken, missing)
}

func TestTokenFileOnAReadOnlyDisk(t *testing.T) {
	t.Parallel()
	s, m := e2e.SharedServer(t, lab.LXD), lab.NewMachine(t)
	token := s.Mint(t)
	path := m.GiveToken(t, token.Text())
	lab.MakeReadOnly(t, filepath.Dir(path))
	for range 2 {
		if left := e2e.WantCopy(t, m.Join(t, "--json").
			Expect(t, 0), "read-only"); !strings.Contains(left.Place, path) || left.Reason == "" {
			t.Errorf("want the place and a reason in %+v", left)
		}
	}
	e2e.WantTrusted(t, s, token, m.Out)
}
