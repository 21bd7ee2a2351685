package join

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// overtaken reports whether a run at work beside this one explains a failure, so that it is worth looking again.
// To `check`, a token that such a run has just spent looks stolen. before is the journal ahead of the look.
func (e *Engine) overtaken(ctx context.Context, before map[string]*journal.Record, failure error) (bool, error) {
	for failure != nil {
		// A run saves its outcome before it unlocks, so the journal is read after the lock is tried.
		busy := fault.Is(failure, fault.Refused) && midExchange(before) && e.locked()
		if !reflect.DeepEqual(before, e.records()) && ctx.Err() == nil {
			return true, nil
		}
		if !busy {
			break
		}
		if !retry.Sleep(ctx, 20*time.Millisecond) {
			return false, e.stillAtWork()
		}
	}
	return false, failure
}

// midExchange reports whether a server may know more than the journal or the files do.
func midExchange(records map[string]*journal.Record) bool {
	for _, r := range records {
		renewing := r.Current != nil && (r.Current.Todo.Renew || r.Current.Todo.Install)
		if renewing || r.Next != nil && r.Next.Refusal == "" {
			return true
		}
	}
	return false
}

func (e *Engine) locked() bool {
	writer, err := e.Journal.TryLock()
	if err == nil {
		writer.Unlock()
	}
	return errors.Is(err, disk.ErrLocked)
}

// notYetWritten explains a failure of `check` over a file that an earlier join is going to write. It returns ""
// for any other failure.
func (t *task) notYetWritten(ctx context.Context, failure error) string {
	if failure == nil || len(t.spec.After) == 0 || errors.Is(failure, ErrCollision) {
		return ""
	}
	for _, o := range t.withTokens(ctx) {
		if !slices.Contains(t.earlier(t.name), o.spec.Name) {
			continue
		}
		paths := renderedPaths(o.spec)
		if !installed(o.record.Current) {
			paths = append(paths, t.ownFiles(o)...)
		}
		for _, path := range paths {
			if mentions(failure.Error(), path) && t.FS.Missing(path) {
				return fmt.Sprintf("not checked in full: it needs %s, which the join %q writes first", path, o.spec.Name)
			}
		}
	}
	return ""
}

// mentions reports whether a message names a path, and not just a longer one that begins with it.
func mentions(message, path string) bool {
	_, rest, found := strings.Cut(message, path)
	return found && (rest == "" || strings.ContainsAny(rest[:1], ` :;,"`))
}
