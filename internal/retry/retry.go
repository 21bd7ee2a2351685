// Package retry spaces out attempts, so that a fleet that boots before its server does not arrive in step.
package retry

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

const (
	first   = 200 * time.Millisecond
	longest = 15 * time.Second
)

// Backoff yields growing pauses. The zero value is ready.
type Backoff struct{ ceiling time.Duration }

// Next returns a pause drawn from the upper half of a ceiling that doubles each time. It comes on top of
// atLeast, so that machines that were all told the same Retry-After still spread out.
func (b *Backoff) Next(atLeast time.Duration) time.Duration {
	b.ceiling = min(max(2*b.ceiling, first), longest)
	return atLeast + Jitter(b.ceiling)
}

// Jitter returns a time between half of d and d.
func Jitter(d time.Duration) time.Duration {
	return d/2 + rand.N(d/2+1) //nolint:gosec // Jitter is no secret.
}

// Do repeats try while it fails temporarily and ctx lasts, and says why it is waiting.
func Do(ctx context.Context, log *slog.Logger, try func() error) error {
	var backoff Backoff
	for {
		err := try()
		if !fault.IsTemporary(err) || ctx.Err() != nil {
			return err
		}
		pause := backoff.Next(fault.Of(err).RetryAfter)
		log.Info(fmt.Sprintf("waiting: %v; next try in %v", err, pause.Round(100*time.Millisecond)))
		if !Sleep(ctx, pause) {
			return err
		}
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// How long past the end of its run a request may go on, and how long in all.
const (
	grace        = 3 * time.Second
	requestLimit = 2 * time.Minute
)

// Outlive returns a context that ends a moment after parent does. A request that spends a token, or that follows one,
// is worth hearing out even when the run's time is up or it was told to stop.
func Outlive(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), requestLimit)
	go func() {
		select {
		case <-parent.Done():
			Sleep(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
