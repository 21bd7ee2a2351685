package lxd

import (
	"context"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// recheck is the net under the events stream, which drops what happens while the host's daemon restarts.
const recheck = 30 * time.Second

// Watch implements [source.Source]. An event only prompts another search, so its content is never read.
func (s *Source) Watch(ctx context.Context) <-chan struct{} {
	if _, err := s.keys(ctx); err != nil {
		return nil
	}
	signals := make(chan struct{}, 1)
	signal := func() {
		select {
		case signals <- struct{}{}:
		default:
		}
	}
	go func() {
		defer close(signals)
		var backoff retry.Backoff
		for ctx.Err() == nil {
			if s.listen(ctx, signal) {
				backoff = retry.Backoff{}
			}
			signal()
			retry.Sleep(ctx, backoff.Next(0))
		}
	}()
	return signals
}

// listen signals each event until the stream ends or goes quiet, and reports whether there was a stream.
func (s *Source) listen(ctx context.Context, signal func()) bool {
	dialer := websocket.Dialer{NetDialContext: s.dial, HandshakeTimeout: requestLimit}
	conn, resp, err := dialer.DialContext(ctx, "ws://lxd/1.0/events?type=config", nil)
	if resp != nil {
		_ = resp.Body.Close()
	}
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for err == nil {
		signal() // at first, for a key that was set while the stream was being opened
		_ = conn.SetReadDeadline(time.Now().Add(recheck))
		_, _, err = conn.NextReader()
	}
	return true
}
