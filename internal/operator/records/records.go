// Package records tracks, cancels and sweeps tickets, whichever server holds them. A server's package supplies only
// how to read a ticket's [Record], and in that how to end it.
package records

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// Record is what a server showed of one ticket at one moment.
type Record struct {
	Name    string
	State   operator.State
	Expires time.Time
	// End makes an unspent ticket useless, or clears away what a spent one has left. It has no Do where the server
	// holds nothing, or the ticket can only run out.
	End Step
	// Revoke, if set, takes a spent ticket's credential away. A sweep does that once a later ticket of the same
	// name has joined.
	Revoke Step
	// Doubtful is set for a spent ticket whose credential may be on no machine, and so replaces no earlier one.
	Doubtful bool
	// Trusted is set when the machine is gone, and End leaves its credential working.
	Trusted bool
	// Err is why a listed record could not be read.
	Err error
}

// Step is a change to a record.
type Step struct {
	// What is how a sweep reports the step. A sweep leaves a step without one alone.
	What string
	// Do gives [hashi.ErrConflict] if a machine or another operator has acted since the record was read.
	Do func(context.Context) error
}

// Then returns a step that takes s and then next, leaving out one that has no What.
func (s Step) Then(next Step) Step {
	if s.What == "" {
		return next
	} else if next.What == "" {
		return s
	}
	return Step{What: s.What + ", and " + next.What, Do: func(ctx context.Context) error {
		_, err := Take(ctx, []Step{s, next}, false)
		return err
	}}
}

// Take takes steps until one fails, and returns the What of those that it took. With dryRun it takes none, and
// returns them all.
func Take(ctx context.Context, steps []Step, dryRun bool) (taken []string, err error) {
	for _, step := range steps {
		if !dryRun {
			if err := step.Do(ctx); err != nil {
				return taken, err
			}
		}
		if step.What != "" {
			taken = append(taken, step.What)
		}
	}
	return taken, nil
}

// Read reads a ticket's record afresh.
type Read func(context.Context) (Record, error)

// At is a ticket's state by the server's clock: one that is still pending at its expiry has expired.
func At(state operator.State, expires, now time.Time) operator.State {
	if state == operator.Pending && !now.Before(expires) {
		return operator.Expired
	}
	return state
}

// Track follows the ticket that read reads. It makes one call of read or of a step at a time.
func Track(read Read) operator.Tracker { return &tracker{read: read} }

type tracker struct {
	mu   sync.Mutex
	read Read
}

// State implements [operator.Tracker].
func (k *tracker) State(ctx context.Context) (operator.State, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r, err := k.read(ctx)
	if err != nil {
		return "", err
	}
	return r.State, nil
}

// Cancel implements [operator.Tracker]. A claimed ticket is left alone: its machine may need it to ask again.
func (k *tracker) Cancel(ctx context.Context) (operator.State, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		r, err := k.read(ctx)
		if err != nil {
			return "", err
		} else if spent(r.State) || r.End.Do == nil {
			return r.State, nil
		}
		if err := r.End.Do(ctx); err == nil {
			return operator.Expired, nil
		} else if !errors.Is(err, hashi.ErrConflict) {
			return "", err
		}
	}
}

func spent(state operator.State) bool { return state == operator.Claimed || joined(state) }

func joined(state operator.State) bool { return state == operator.Joined || state == operator.Left }
