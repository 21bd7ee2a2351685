package config_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
)

type options struct {
	Remote string `json:"remote,omitempty" yaml:"remote"`
	Port   int    `json:"port,omitempty"   yaml:"port"`
}

func (*options) Validate() error { return nil }

func load(texts ...string) (config.Config, error) {
	anyKey, section := func(string) error { return nil }, func() config.Options { return new(options) }
	var docs []config.Document
	for _, text := range texts {
		docs = append(docs, config.Document{Origin: "c.yaml", Data: []byte(text)})
	}
	return config.Load(config.Schema{
		Sources: map[string]func(string) error{"file": anyKey, "key": anyKey},
		Targets: map[string]func() config.Options{"lxd": section, "vault": section},
	}, docs...)
}

func expect(t *testing.T, want config.Config, texts ...string) {
	t.Helper()
	if got, err := load(texts...); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q:\n got %+v, %v\nwant %+v", texts, got, err, want)
	}
}

func TestEncodingsAndLiteralValues(t *testing.T) {
	const text = "joins:\n  a:\n    source: {file: /é}\n    owner: 0100\n    run: [[echo, no, 1.10]]\n"
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	little, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+crlf)))
	big, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune("\ufeff"+text)))
	for _, form := range []string{text, crlf, "\ufeff" + crlf, string(little), string(big), "---\n" + text + "---\n"} {
		expect(t, config.Config{{Name: "a", Source: &config.Place{Source: "file", Key: "/é"}, Owner: "0100",
			Run: [][]string{{"echo", "no", "1.10"}}}}, form)
	}
}

func TestLaterDocumentsOverrideKeyByKey(t *testing.T) {
	expect(t, config.Config{
		{Name: "b", Out: "/b", Restart: []string{"z"}, Target: "lxd", Options: []byte(`{"remote":"r","port":2}`)},
		{Name: "a"},
	},
		"joins: {b: {out: /b, owner: u, restart: [x, y], source: {key: k}, lxd: {remote: r, port: 1}}}",
		"# nothing\n",
		"joins: {a: , b: {owner: null, restart: [z], source: null, lxd: {port: 2}}}")
}

func TestAliasesAndMerges(t *testing.T) {
	expect(t, config.Config{{Name: "a", Out: "/a", Owner: "u"}, {Name: "b", Out: "/b", Owner: "u"},
		{Name: "c", Out: "/b", Owner: "u"}},
		"joins:\n  a: &a {out: /a, owner: u}\n  b: &b {out: /b, <<: *a}\n  c: {<<: [*b, *a]}\n")
}

func TestUnknownKeyGivesItsLineAndTheNearest(t *testing.T) {
	for text, nearest := range map[string]string{
		"\n\njions:":                          "joins",
		"joins:\n  a:\n    addrsses: [x]":     "addresses",
		"joins:\r\n  a:\r\n    OWNER: x":      "owner",
		"joins:\n  a:\n    lxc: {}":           "lxd",
		"joins:\n  a:\n    lxd: {remtoe: x}":  "remote",
		"joins:\n  a:\n    source: {fil: /x}": "file",
	} {
		_, err := load(text)
		if !errors.Is(err, config.ErrUnknownKey) || !strings.Contains(err.Error(), "c.yaml, line 3:") ||
			!strings.Contains(fault.Of(err).Hint, `"`+nearest+`"`) {
			t.Errorf("%q: %v; %s", text, err, fault.Of(err).Hint)
		}
	}
}

func TestMistakesAreNamedAndNeverQuoted(t *testing.T) {
	misplaced := strings.Repeat("hunter2", 10)
	for settings, want := range map[string]error{
		"SECRET": config.ErrInvalid, "{SECRET: x}": config.ErrUnknownKey, "{out: SECRET}": config.ErrInvalid,
		"{owner: [SECRET]}": config.ErrInvalid, "{addresses: SECRET}": config.ErrInvalid,
		"{addresses: [SECRET=]}": config.ErrInvalid,
		"{restart: [SECRET=]}":   config.ErrInvalid, "{run: [SECRET]}": config.ErrInvalid,
		"{run: [[]]}":       config.ErrInvalid,
		"{after: [SECRET]}": config.ErrInvalid, "{after: [a]}": config.ErrInvalid,
		"{lxd: {port: SECRET}}": config.ErrInvalid,
		"{source: SECRET}":      config.ErrInvalid, "{source: {file: SECRET, key: k}}": config.ErrInvalid,
		"{lxd: {}, vault: {}}": config.ErrInvalid, "{out: /a, out: /SECRET}": config.ErrInvalid,
		"{}\n  SECRET:": config.ErrInvalid, "{}\n  ../b:": config.ErrInvalid,
		"'SECRET": config.ErrSyntax, "\n\tout: SECRET": config.ErrSyntax, "{owner: *SECRET}": config.ErrSyntax,
	} {
		_, err := load("joins:\n  a: " + strings.ReplaceAll(settings, "SECRET", misplaced))
		if !errors.Is(err, want) || !fault.Is(err, fault.Usage) || fault.Of(err).Hint == "" ||
			strings.Contains(err.Error()+fault.Of(err).Hint, "hunter2") {
			t.Errorf("%q: got %v, want %v", settings, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	var bomb, joins strings.Builder
	bomb.WriteString("a0: &a0 [x]\n")
	for i := range 12 {
		fmt.Fprintf(&bomb, "a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	joins.WriteString("joins:\n")
	for i := range config.MaxJoins {
		fmt.Fprintf(&joins, "  j%d:\n", i)
	}
	if got, err := load(joins.String()); len(got) != config.MaxJoins || err != nil {
		t.Errorf("at the limit: %d joins, %v", len(got), err)
	}
	for name, text := range map[string]string{
		"joins":      joins.String() + "  more:\n",
		"size":       strings.Repeat("#", config.MaxSize+1),
		"depth":      strings.Repeat("[", 100) + strings.Repeat("]", 100),
		"alias bomb": bomb.String(),
		"text bomb":  "joins: {a: {run: [[&s " + strings.Repeat("x", 64<<10) + strings.Repeat(", *s", 100) + "]]}}",
		"alias loop": "joins: &a {<<: *a}",
	} {
		if _, err := load(text); !errors.Is(err, config.ErrLimit) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNamedFileMustExistAndFit(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/large", make([]byte, config.MaxSize+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]error{"/large": config.ErrLimit, "/absent": fs.ErrNotExist} {
		docs, err := config.Files(disk.New(disk.Linux{}), dir+name)
		if err == nil {
			_, err = config.Load(config.Schema{}, docs...)
		}
		if !errors.Is(err, want) || !fault.Is(err, fault.Usage) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
