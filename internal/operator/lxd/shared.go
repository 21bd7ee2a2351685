package lxd

import (
	"context"
	"sync"
	"sync/atomic"
)

// sharedRead lets concurrent callers share one request. It is no cache: a caller gets only the result of a request
// that started after it called, and so sees every change that came before. Nobody may modify a result.
type sharedRead[T any] struct {
	turn    turn
	started atomic.Uint64
	// value is the result of the request with that number.
	number uint64
	value  T
}

func (s *sharedRead[T]) get(ctx context.Context, read func() (T, error)) (value T, err error) {
	before := s.started.Load()
	if !s.turn.take(ctx) {
		return value, errStopped()
	}
	defer s.turn.release()
	if s.number > before {
		return s.value, nil
	}
	number := s.started.Add(1)
	if value, err = read(); err == nil {
		s.number, s.value = number, value
	}
	return value, err
}

// turn is a mutex that a caller stops waiting for when its context ends.
type turn struct {
	once sync.Once
	held chan struct{}
}

func (t *turn) take(ctx context.Context) bool {
	t.once.Do(func() { t.held = make(chan struct{}, 1) })
	select {
	case t.held <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *turn) release() { <-t.held }
