// Package e2e_test runs the real binary as a user would, against real servers in the lab.
package e2e_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	exitLocal     = 1
	exitUsage     = 2
	exitNoToken   = 3
	exitRefused   = 4
	exitUnproven  = 5
	exitPending   = 6
	exitUnreached = 75
)

// briefly is for runs that are meant to time out.
const briefly = "--timeout=1s"

// report is what --json prints.
type report struct {
	Joins []joinReport
	Error *struct {
		Code          int
		Message, Hint string
	}
}

type joinReport struct {
	Name, Kind, State string
	Files             []string
	Copies            []copyReport
	Details           map[string]any
}

type copyReport struct{ Place, State, Reason, Command string }

func parseReport(t *testing.T, result lab.Result) (r report) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil {
		t.Fatalf("stdout is not one JSON value: %v\n%v", err, result)
	}
	return r
}

func onlyJoin(t *testing.T, result lab.Result) joinReport {
	t.Helper()
	joins := parseReport(t, result).Joins
	if len(joins) != 1 {
		t.Fatalf("want one join from %v", result)
	}
	return joins[0]
}

func wantCopy(t *testing.T, result lab.Result, state string) copyReport {
	t.Helper()
	copies := onlyJoin(t, result).Copies
	if len(copies) != 1 || copies[0].State != state {
		t.Fatalf("want one copy that is %s from %v", state, result)
	}
	return copies[0]
}

// wantFailure checks the exit status, and that stderr gives a cause with each of the words and a next step.
func wantFailure(t *testing.T, result lab.Result, exit int, words ...string) {
	t.Helper()
	result.Expect(t, exit)
	for _, word := range append(words, "\ntokenjoin: ", "\nhint: ") {
		if !strings.Contains("\n"+strings.ToLower(result.Stderr), strings.ToLower(word)) {
			t.Errorf("want %q on stderr from %v", word, result)
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

type fileState struct {
	content string
	mode    fs.FileMode
	inode   uint64
	owner   [2]uint32
}

// tree returns the state of everything in and under the folders, by path.
func tree(t *testing.T, dirs ...string) map[string]fileState {
	t.Helper()
	files := map[string]fileState{}
	for _, dir := range dirs {
		if !exists(dir) {
			continue
		}
		lab.Must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			stat := info.Sys().(*syscall.Stat_t)
			state := fileState{mode: info.Mode(), inode: stat.Ino, owner: [2]uint32{stat.Uid, stat.Gid}}
			if info.Mode().IsRegular() {
				state.content = lab.ReadFile(t, path)
			}
			files[path] = state
			return nil
		}))
	}
	return files
}

// awaitProgress returns once a run that has to wait has said so.
func awaitProgress(t *testing.T, run *lab.Process) {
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
