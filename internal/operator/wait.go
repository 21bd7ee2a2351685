package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// Errors that callers and tests tell apart.
var (
	ErrNotJoined = errors.New("the machine has not joined")
	ErrEnded     = errors.New("the token has expired, was cancelled, or was lost when the server restarted")
)

const (
	firstPoll = 50 * time.Millisecond
	lastPoll  = time.Second
	// reminder is how often a wait says that it is still waiting.
	reminder = 15 * time.Second
)

// Wait returns once the machine has joined, and takes the spent token from where it was left. If ctx ends
// first, the token is cancelled and taken.
func Wait(ctx context.Context, m *Minted, from Destination, log *slog.Logger) error {
	state, failure := watch(ctx, m, log)
	stopped := ctx.Err()
	ctx, cancel := Cleanup(ctx)
	defer cancel()
	if failure != nil && stopped == nil {
		// Nobody is left to watch a token that the server will not speak of, or that let in too many.
		if state, err := m.Cancel(ctx); err == nil && state == Expired {
			warn(log, from.Take(ctx, m.Token))
		}
		return failure
	}
	ended := state == Expired
	if state != Joined {
		if state, failure = m.Cancel(ctx); failure != nil {
			return fmt.Errorf("%w, and the token could not be cancelled: %w", ErrNotJoined, failure)
		}
	}
	switch state {
	case Joined:
		if err := from.Take(ctx, m.Token); err != nil {
			return fault.New(fault.Pending, "joined, but the spent token is still in %s: %w", from, err).
				Next("%s", cmp.Or(fault.Of(err).Hint, "run `tokenjoin sweep`"))
		}
		return nil
	case Claimed:
		return fault.New(fault.Unreachable, "%w yet: it has claimed its credentials, and needs the token to finish", ErrNotJoined).
			Next("run `tokenjoin` on the machine, then `tokenjoin sweep` here")
	}
	warn(log, from.Take(ctx, m.Token))
	const look = "see `tokenjoin status` on the machine, then mint again"
	switch {
	case ended:
		return fault.New(fault.Refused, "%w: %w", ErrNotJoined, ErrEnded).Next(look)
	case state == Pending:
		return fault.New(fault.Unreachable, "%w; this token cannot be cancelled from here, and is live %s", ErrNotJoined, until(m.Expires)).Next(look)
	}
	return fault.New(fault.Unreachable, "%w, so the token was cancelled", ErrNotJoined).Next(look)
}

// watch polls until the token is spent or dead, or ctx ends.
func watch(ctx context.Context, m *Minted, log *slog.Logger) (State, error) {
	start := time.Now()
	var shown State
	var said time.Time
	for pause := firstPoll; ; pause = min(pause*3/2, lastPoll) {
		state, err := m.State(ctx)
		if err != nil || state == Joined || state == Expired {
			return state, err
		}
		if state != shown || time.Since(said) >= reminder {
			shown, said = state, time.Now()
			what := "waiting for the machine to join; the token is live " + until(m.Expires)
			if state == Claimed {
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

func warn(log *slog.Logger, err error) {
	if err != nil {
		log.Warn("the token is still where it was delivered: " + err.Error())
	}
}
