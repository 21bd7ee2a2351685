package quote_test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"gopkg.in/yaml.v3"

	"github.com/tokenjoin/tokenjoin/internal/quote"
)

func addTexts(f *testing.F) {
	for _, seed := range []string{"", "plain", "a'b\"c\\\n", "$x `y` ~ *", "$${a} %%{b}", "\u2028\u0085\ufeff😀\x7f",
		"\xff", "null"} {
		f.Add(seed)
	}
}

func FuzzShellAndEnv(f *testing.F) {
	addTexts(f)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ReplaceAll(text[:min(len(text), 4096)], "\x00", "")
		// If the quoting fails, the text can still find no program and overwrite no file.
		script := "set -C; PATH=/nonexistent; V=" + quote.Env(text) + "\nprintf '%s|%s' \"$V\" " + quote.Shell(text)
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
		cmd.Dir, cmd.Env = t.TempDir(), []string{}
		if out, err := cmd.Output(); err != nil || string(out) != text+"|"+text {
			t.Fatalf("%s\nprinted %q (%v)", script, out, err)
		}
	})
}

func FuzzYAMLAndHCL(f *testing.F) {
	addTexts(f)
	f.Fuzz(func(t *testing.T, text string) {
		var read struct{ Key any }
		if err := yaml.Unmarshal([]byte("key: "+quote.YAML(text)), &read); err != nil ||
			utf8.ValidString(text) && read.Key != text {
			t.Fatalf("YAML reads %s as %q (%v)", quote.YAML(text), read.Key, err)
		}
		// HCL's escapes are a subset of Go's.
		literal := quote.HCL(text)
		back, err := strconv.Unquote(literal)
		if err != nil || back != string([]rune(text)) || strings.Contains(literal, "${") ||
			strings.Contains(literal, "%{") {
			t.Fatalf("HCL would not read %s as the text (%v)", literal, err)
		}
	})
}
