package join

import (
	"context"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// AwaitHandover watches a run from outside. It returns true once all that the run has left to do is to wait
// for another program to redeem a token, and false when ctx ends. Whatever holds that program back until the
// run is over must let it go then.
func (e *Engine) AwaitHandover(ctx context.Context, req Request) bool {
	var seen []string
	for retry.Sleep(ctx, 250*time.Millisecond) {
		// The sources may be a network away, so they are asked only when the journal has moved on.
		written, deferred := e.written()
		if !deferred || slices.Equal(written, seen) {
			continue
		}
		s, err := e.survey(ctx, req)
		if err != nil {
			continue
		}
		seen = written
		if !slices.ContainsFunc(s.names, func(name string) bool { return s.owesFiles(ctx, name) }) {
			return true
		}
	}
	return false
}

// written lists the joins whose files are in place, and reports whether one of them waits for another program.
func (e *Engine) written() (joins []string, deferred bool) {
	names, _ := e.Journal.Names()
	for _, name := range names {
		if record, err := e.Journal.Load(name); err == nil && hasFiles(record.Current) {
			joins = append(joins, name+" "+record.Current.Token)
			deferred = deferred || !installed(record.Current)
		}
	}
	return joins, deferred
}

func hasFiles(a *journal.Attempt) bool { return a != nil && !a.Todo.Install }

func (s *survey) owesFiles(ctx context.Context, name string) bool {
	t, err := s.task(ctx, name)
	return err != nil || t.redeemable() != nil || t.record.Current != nil && !hasFiles(t.record.Current)
}
