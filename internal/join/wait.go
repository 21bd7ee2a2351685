package join

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// heartbeat logs a line now and then until stop is called, so that no wait is silent.
func heartbeat(log *slog.Logger, doing string) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		start := time.Now()
		for pause := time.Second; retry.Sleep(ctx, pause); pause = min(4*pause, 30*time.Second) {
			log.Info(fmt.Sprintf("still %s after %v", doing, time.Since(start).Round(time.Second)))
		}
	}()
	return stop
}

// outlive returns a context that ends grace after parent does, or else at limit. A request that has spent
// the token is worth hearing out, even when the run's time is up or it was told to stop.
func outlive(parent context.Context, grace, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), limit)
	go func() {
		select {
		case <-parent.Done():
			retry.Sleep(ctx, grace)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// lock waits for the journal. It polls because a blocking flock cannot be given a deadline.
func (e *Engine) lock(ctx context.Context) (*journal.Writer, error) {
	const announceAt = 128 * time.Millisecond
	for pause := time.Millisecond; ; pause = min(2*pause, announceAt+1) {
		w, err := e.Journal.TryLock()
		if !errors.Is(err, disk.ErrLocked) {
			return w, err
		}
		if pause == announceAt {
			e.Log.Info("waiting for another tokenjoin to finish")
		}
		if !retry.Sleep(ctx, pause) {
			return nil, e.stillAtWork()
		}
	}
}

func (e *Engine) stillAtWork() error {
	return fault.New(fault.Unreachable, "another tokenjoin is still at work in %s", e.Journal.Dir).
		Next("let it finish, then run again")
}
