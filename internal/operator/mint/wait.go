package mint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// Errors that callers and tests tell apart.
var (
	ErrNotJoined = errors.New("the machine has not joined")
	ErrEnded     = errors.New("the token has expired, was cancelled, or was lost when the server restarted")
	ErrClaimed   = errors.New("it has claimed its credentials, and needs the token to finish")
	ErrStillLive = errors.New("this token cannot be cancelled from here")
)

const (
	firstPoll = 50 * time.Millisecond
	lastPoll  = time.Second
	// reminder is how often a wait says that it is still waiting.
	reminder = 15 * time.Second
)

// wait returns once the machine has joined, and takes the spent token from where it was left. If ctx ends
// first, the token is cancelled and taken.
func wait(ctx context.Context, m *operator.Minted, from operator.Destination, log *slog.Logger) error {
	state, failure := watch(ctx, m, log)
	stopped := ctx.Err()
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	if failure != nil && stopped == nil {
		// Nobody is left to watch a token that the server will not speak of, or that let in too many.
		if state, err := m.Cancel(ctx); err == nil && state == operator.Expired {
			takeBack(ctx, m, from, log)
		}
		return failure
	}
	ended := state == operator.Expired
	if state != operator.Joined {
		if state, failure = m.Cancel(ctx); failure != nil {
			return fmt.Errorf("%w, and the token could not be cancelled: %w", ErrNotJoined, failure)
		}
	}
	switch state {
	case operator.Joined:
		if err := from.Take(ctx, m.Token); err != nil {
			return fault.New(fault.Pending, "joined, but the spent token is still in %s: %w", from, err).
				Next("%s", cmp.Or(fault.Of(err).Hint, "run `tokenjoin sweep`"))
		}
		return nil
	case operator.Claimed:
		return fault.New(fault.Unreachable, "%w yet: %w", ErrNotJoined, ErrClaimed).
			Next("run `tokenjoin` on the machine, then `tokenjoin sweep` here")
	}
	takeBack(ctx, m, from, log)
	const look = "see `tokenjoin status` on the machine, then mint again"
	switch {
	case ended:
		return fault.New(fault.Refused, "%w: %w", ErrNotJoined, ErrEnded).Next(look)
	case state == operator.Pending:
		return fault.New(fault.Unreachable, "%w; %w, and is live %s", ErrNotJoined, ErrStillLive, until(m.Expires)).
			Next(look)
	}
	return fault.New(fault.Unreachable, "%w, so the token was cancelled", ErrNotJoined).Next(look)
}

// watch polls until the token is spent or dead, or ctx ends.
func watch(ctx context.Context, m *operator.Minted, log *slog.Logger) (operator.State, error) {
	start := time.Now()
	var shown operator.State
	var said time.Time
	for pause := firstPoll; ; pause = min(pause*3/2, lastPoll) {
		state, err := m.State(ctx)
		if err != nil || state == operator.Joined || state == operator.Expired {
			return state, err
		}
		if state != shown || time.Since(said) >= reminder {
			shown, said = state, time.Now()
			what := "waiting for the machine to join; the token is live " + until(m.Expires)
			if state == operator.Claimed {
				what = "the machine has its credentials, and is installing them"
			}
			log.Info(fmt.Sprintf("%s (%v)", what, time.Since(start).Round(time.Second)))
		}
		if !retry.Sleep(ctx, retry.Jitter(pause)) {
			return state, nil
		}
	}
}

func until(expires time.Time) string {
	if expires.IsZero() {
		return "until it is revoked"
	}
	return "until " + expires.UTC().Format(time.RFC3339)
}

// takeBack removes a dead token from where it was left. A failure is only a warning.
func takeBack(ctx context.Context, m *operator.Minted, from operator.Destination, log *slog.Logger) {
	if err := from.Take(ctx, m.Token); err != nil {
		fault.Warn(log, "the token is still where it was delivered: %v", err)
	}
}
