package lxd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// ErrOverloaded means that the server's database is too far behind to be trusted with the token.
var ErrOverloaded = errors.New("the server is overloaded")

// A server cancels a token first, and then gives each of its queries ten seconds. When a fleet has queued up more
// work than that, the token is gone and no client is added. So a token is held back while queries are slow.
const (
	// pulsePath takes one query, and needs no trust. That there is no such alias does not matter.
	pulsePath = "/1.0/images/aliases/tokenjoin"
	// One answer within idle shows that there is no queue. Otherwise it takes beats good ones in a row, since the
	// server picks from its queue at random, and one may be lucky.
	idle  = 20 * time.Millisecond
	beats = 5
	// What counts as slow starts at prompt and grows to sluggish, so that a slow proxy is not doubted for ever.
	prompt   = 250 * time.Millisecond
	sluggish = 2 * time.Second
)

// awaitCalm returns once the server answers queries in good time. With noWait it looks once, and allows the server as
// much as waiting would in the end.
func (l *link) awaitCalm(ctx context.Context, log *slog.Logger, noWait bool) error {
	if took, err := l.pulse(ctx, 1, idle); err != nil || took <= idle {
		return err
	}
	var backoff retry.Backoff
	limit := prompt
	if noWait {
		limit = sluggish
	}
	for ; ; limit = min(limit*9/8, sluggish) {
		took, err := l.pulse(ctx, beats, limit)
		if err != nil || took <= limit {
			return err
		}
		busy := fault.New(fault.Unreachable, "%s: %w, and took %v to answer",
			l.Address, ErrOverloaded, took.Round(10*time.Millisecond)).
			Next("the token was held back, so that it is not lost; run again, or set lxd.backoff to false")
		if noWait {
			return busy
		}
		pause := backoff.Next(retry.Jitter(min(4*took, 5*sluggish)))
		log.Info(fmt.Sprintf("waiting: %v; next try in %v", busy, pause.Round(100*time.Millisecond)))
		if !retry.Sleep(ctx, pause) {
			return busy
		}
	}
}

// pulse times some queries, less the network's round trip, and returns the slowest. It stops at one over the limit.
func (l *link) pulse(ctx context.Context, queries int, limit time.Duration) (slowest time.Duration, _ error) {
	for ; queries > 0 && slowest <= limit; queries-- {
		began := time.Now()
		_, _, err := lxdapi.Exchange(ctx, l.Client, http.MethodGet, pulsePath, nil, "")
		if err != nil && lxdapi.Status(err) == 0 && !errors.Is(err, lxdapi.ErrNotLXD) {
			return 0, l.failure(err)
		}
		slowest = max(slowest, time.Since(began)-l.Seen().Distance)
	}
	return slowest, nil
}
