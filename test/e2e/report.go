//go:build lab

package e2e

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Once makes one attempt, where a run would otherwise wait for a server or a token.
const Once = "--timeout=0"

const (
	ExitLocal     = 1
	ExitUsage     = 2
	ExitNoToken   = 3
	ExitRefused   = 4
	ExitUnproven  = 5
	ExitPending   = 6
	ExitUnreached = 75
)

// Briefly is for runs that are meant to time out.
const Briefly = "--timeout=1s"

// Report is what --json prints.
type Report struct {
	Joins []JoinReport
	Error *struct {
		Code          int
		Message, Hint string
	}
}

type JoinReport struct {
	Name, Kind, State string
	Files             []string
	Copies            []CopyReport
	Details           map[string]any
	Expires           time.Time
}

type CopyReport struct{ Place, State, Reason, Command string }

func ParseReport(t *testing.T, result lab.Result) (r Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil {
		t.Fatalf("stdout is not one JSON value: %v\n%v", err, result)
	}
	return r
}

func OnlyJoin(t *testing.T, result lab.Result) JoinReport {
	t.Helper()
	joins := ParseReport(t, result).Joins
	if len(joins) != 1 {
		t.Fatalf("want one join from %v", result)
	}
	return joins[0]
}

func WantCopy(t *testing.T, result lab.Result, state string) CopyReport {
	t.Helper()
	copies := OnlyJoin(t, result).Copies
	if len(copies) != 1 || copies[0].State != state {
		t.Fatalf("want one copy that is %s from %v", state, result)
	}
	return copies[0]
}

// WantFailure checks the exit status, and that stderr gives a cause with each of the words and a next step.
func WantFailure(t *testing.T, result lab.Result, exit int, words ...string) {
	t.Helper()
	result.Expect(t, exit)
	for _, word := range append(words, "\ntokenjoin: ", "\nhint: ") {
		if !strings.Contains("\n"+strings.ToLower(result.Stderr), strings.ToLower(word)) {
			t.Errorf("want %q on stderr from %v", word, result)
		}
	}
}

func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

type FileState struct {
	Content string
	Mode    fs.FileMode
	inode   uint64
	Owner   [2]uint32
}

// Tree returns the state of everything in and under the folders, by path.
func Tree(t *testing.T, dirs ...string) map[string]FileState {
	t.Helper()
	files := map[string]FileState{}
	for _, dir := range dirs {
		if !Exists(dir) {
			continue
		}
		lab.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			stat := info.Sys().(*syscall.Stat_t)
			state := FileState{Mode: info.Mode(), inode: stat.Ino, Owner: [2]uint32{stat.Uid, stat.Gid}}
			if info.Mode().IsRegular() {
				state.Content = lab.ReadFile(t, path)
			}
			files[path] = state
			return nil
		}))
	}
	return files
}

// AwaitProgress returns once a run that has to wait has said so.
func AwaitProgress(t *testing.T, run *lab.Process) {
	t.Helper()
	lab.Eventually(t, func() error {
		if !run.Running() {
			t.Fatalf("did not wait: %v", run.Wait(t))
		}
		if run.Stderr() == "" {
			return errors.New("no line of progress")
		}
		return nil
	})
}
