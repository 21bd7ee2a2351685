package lxd

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorilla/websocket"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// recheck is the net under the events stream, which drops what happens while the host's daemon restarts.
const recheck = 30 * time.Second

// Watch implements [source.Source]. An event only prompts another search, so its content is never read.
func (s *Source) Watch(ctx context.Context) <-chan struct{} {
	if _, err := s.keys(ctx); err != nil && !fault.IsTemporary(err) { // a daemon that restarts will be back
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

// Version implements [source.Source]. Any `user.*` key counts, since a join's `source` may name it.
func (s *Source) Version(ctx context.Context) (string, error) {
	keys, err := s.keys(ctx)
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	for _, key := range slices.DeleteFunc(keys, isUserData) {
		value, err := s.get(ctx, "/1.0/config/"+key, config.MaxSize)
		if err != nil && !errors.Is(err, errTooLarge) {
			return "", err
		}
		fmt.Fprintf(digest, "%q %q\n", key, value)
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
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
