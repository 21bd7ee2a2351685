//go:build packaging

// Package packaging_test examines the packages that `make package` left in dist, without installing them.
package packaging_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

const (
	top  = "../.."
	dist = top + "/dist"
)

func run(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(argv, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

func packages(t *testing.T, pattern string, want int) []string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(dist, pattern))
	if len(found) != want {
		t.Fatalf("want %d of dist/%s, found %v: run `make package`", want, pattern, found)
	}
	return found
}

// copySource copies the work tree to a new path, with new dates and narrower modes.
func copySource(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for name := range strings.SplitSeq(run(t, top, nil, "git", "ls-files", "-z", "--cached", "--others",
		"--exclude-standard"), "\x00") {
		if info, err := os.Stat(filepath.Join(top, name)); err == nil && info.Mode().IsRegular() {
			copied := lab.WriteFile(t, filepath.Join(dir, name), lab.ReadFile(t, filepath.Join(top, name)))
			lab.Must(t, os.Chmod(copied, info.Mode()&fs.FileMode(0o700)))
		}
	}
	return dir
}

func TestASecondBuildElsewhereIsIdentical(t *testing.T) {
	t.Parallel()
	packages(t, "tokenjoin*", 4)
	run(t, dist, nil, "sha256sum", "--check", "--strict", "SHA256SUMS")
	first := lab.ReadFile(t, dist+"/SHA256SUMS")
	if n := strings.Count(first, "\n"); n != 4 {
		t.Fatalf("%d checksums:\n%s", n, first)
	}
	source := copySource(t)
	gitDir := run(t, top, nil, "git", "rev-parse", "--absolute-git-dir")
	version := run(t, top, nil, "git", "describe", "--tags", "--always", "--dirty")
	run(t, source, []string{"GIT_DIR=" + gitDir, "TZ=Pacific/Chatham"}, "sh", "-c",
		`umask 077; make package VERSION="$0"`, version)
	if second := lab.ReadFile(t, source+"/dist/SHA256SUMS"); second != first {
		t.Errorf("first:\n%ssecond:\n%s", first, second)
	}
}

func TestGoInstallFromAGitURL(t *testing.T) {
	t.Parallel()
	const module = "github.com/tokenjoin/tokenjoin"
	repository, scratch := copySource(t), t.TempDir()
	run(t, repository, []string{"GIT_CONFIG_GLOBAL=/dev/null"}, "sh", "-ec",
		"git init -q; git add .; git -c user.name=test -c user.email=test@example.org commit -qm source; git "+
			"tag v0.9.9")
	goEnv := func(name string) string { return run(t, top, nil, "go", "env", name) }
	run(t, scratch, []string{
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPATH=" + scratch, "GOMODCACHE=" + scratch + "/mod", "GOBIN=" + scratch + "/bin", "GOTOOLCHAIN=local",
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off",
		// These let it draw on the downloads and the compiled packages that the machine has.
		"GOPROXY=file://" + goEnv("GOMODCACHE") + "/cache/download," + goEnv("GOPROXY"),
		"GOFLAGS=-modcacherw -trimpath",
	}, goEnv("GOROOT")+"/bin/go", "install", module+"/cmd/tokenjoin@v0.9.9")

	binary := scratch + "/bin/tokenjoin"
	if got := run(t, scratch, nil, binary, "--version"); got != "tokenjoin v0.9.9" {
		t.Errorf("got %q", got)
	}
	token := lab.Token{Name: "installed-by-go", Fingerprint: strings.Repeat("ab", 32),
		Secret: strings.Repeat("cd", 32)}.At("192.0.2.7:8443")
	if got := run(t, scratch, nil, binary, "inspect",
		lab.WriteFile(t, scratch+"/token", token.Text())); !strings.Contains(got, token.Name) {
		t.Errorf("got %q", got)
	}
}
