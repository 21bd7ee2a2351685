package schedule

import (
	"context"
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// ErrNothingToWatch means that no source on this machine tells of its changes.
var ErrNothingToWatch = errors.New("there is nothing to watch: only the guest socket of LXD or Incus tells of changes")

// Watch calls started, and then round: at once, and whenever a source has changed, until ctx ends. A round that
// returns a temporary failure is repeated after a pause, which a change cuts short.
func Watch(ctx context.Context, sources source.Set, started func(), round func() error) error {
	wake, watching := watch(ctx, sources)
	if !watching && ctx.Err() == nil {
		return fault.New(fault.Usage, "%w", ErrNothingToWatch).
			Next("run it as root inside an instance; elsewhere, tokenjoin-renew.timer takes up new tokens")
	}
	started()
	var backoff retry.Backoff
	var again <-chan time.Time
	for seen, owed := "", true; ctx.Err() == nil; {
		// The version is read first, so that a change during the round brings another. A source that is away
		// signals when it is back.
		if now, err := version(ctx, sources); err == nil && (owed || now != seen) {
			seen, owed, again = now, false, nil
			if err := round(); fault.IsTemporary(err) {
				again = time.After(backoff.Next(fault.Of(err).RetryAfter))
			} else {
				backoff = retry.Backoff{}
			}
		}
		select {
		case <-wake:
		case <-again:
			owed = true
		case <-ctx.Done():
		}
	}
	return nil
}

func version(ctx context.Context, sources source.Set) (all string, _ error) {
	for _, s := range sources {
		if s.Version != nil {
			one, err := s.Version(ctx)
			if all += one; err != nil {
				return "", err
			}
		}
	}
	return all, nil
}

// watch gathers the signals of the sources that can be watched, and reports whether there is any.
func watch(ctx context.Context, sources source.Set) (_ <-chan struct{}, watching bool) {
	wake := make(chan struct{})
	for _, s := range sources {
		if s.Watch == nil {
			continue
		}
		signals := s.Watch(ctx)
		if signals == nil {
			continue
		}
		watching = true
		go func() {
			for range signals {
				select {
				case wake <- struct{}{}:
				case <-ctx.Done():
				}
			}
		}()
	}
	return wake, watching
}
