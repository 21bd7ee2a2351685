package quote_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/quote"
)

func TestShellGetsTheSameWordsBack(t *testing.T) {
	words := []string{"", "two words", "it's", "''", "$(echo x)", "`echo x`", "$HOME", "{a,b}", "~root", "é\xff"}
	for c := rune(1); c < 128; c++ {
		words = append(words, string(c), "a"+string(c)+"b")
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", quote.Shell(append([]string{"printf", `%s\0`}, words...)...))
	cmd.Dir = t.TempDir()
	out, err := cmd.Output()
	if got := strings.Split(string(out), "\x00"); err != nil || !slices.Equal(got, append(words, "")) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestPlainWordsStayReadable(t *testing.T) {
	if got := quote.Shell("lxc", "host:c1", "user.a_b", "--project"); got != "lxc host:c1 user.a_b --project" {
		t.Error(got)
	}
}
