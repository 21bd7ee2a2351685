//go:build vm

package power_test

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// files maps the paths of a machine's regular files to their content.
type files map[string]string

func (f files) paths() []string { return slices.Sorted(maps.Keys(f)) }

func (f files) hasToken() bool {
	_, ok := f[tokenFile]
	return ok
}

// credentials returns the paths that a client would read, which leaves out temporary files.
func (f files) credentials() []string {
	return slices.DeleteFunc(f.paths(), func(name string) bool { return !isCredential(name) })
}

func isCredential(name string) bool {
	return strings.HasPrefix(name, outDir+"/") && !strings.HasPrefix(path.Base(name), ".")
}

// progress is how far a journal has come.
type progress string

const (
	noJournal progress = "none"
	claimed   progress = "claim"
	answered  progress = "answer"
	done      progress = "done"
	damaged   progress = "damaged"
)

func (f files) journal() progress {
	content, ok := f[journalFile]
	var stored struct{ Record journal.Record }
	switch record := &stored.Record; {
	case !ok:
		return noJournal
	case json.Unmarshal([]byte(content), &stored) != nil:
		return damaged
	case !record.Granted():
		return claimed
	case len(record.Pending) > 0 || record.Newest().Todo != journal.Todo{}:
		return answered
	}
	return done
}
