package lxd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// A server ends a token first and adds its client after. In between it shows neither.
const (
	// landing is how long a client may take to appear once its token has ended.
	landing = 2 * time.Second
	// linger is how long a request gets that had found the token just before it ended.
	linger = 300 * time.Millisecond
)

// state judges an entry. Claimed stands for a token that has just ended, whose client may be about to appear.
func (t *trustStore) state(e *entry) operator.State {
	own := t.vouchersOf(e)
	switch {
	case len(t.admitted(e)) > 0:
		return operator.Joined
	case e.Operation == "" && t.now.Before(e.Minted.Add(mintLimit)):
		return operator.Pending
	case e.Operation == "" || e.Fingerprint != "" || len(own) == 0:
		return operator.Expired
	case !own[0].running():
		return operator.Claimed
	case own[0].live(t.now) && (e.Expires.IsZero() || t.now.Before(e.Expires)):
		return operator.Pending
	}
	return operator.Expired
}

// settled reads the trust store, and again for a moment while any of the entries is Claimed. One that still is
// afterwards has let nobody in.
func (o *Operator) settled(ctx context.Context, entries ...*entry) (*trustStore, error) {
	since := map[*entry]time.Time{}
	for {
		asked := time.Now()
		t, err := o.readTrust(ctx)
		if err != nil {
			return nil, err
		}
		var unsettled bool
		for _, e := range entries {
			if e != nil && t.state(e) == operator.Claimed {
				since[e] = cmp.Or(since[e], time.Now())
				unsettled = unsettled || asked.Sub(since[e]) < landing
			}
		}
		if !unsettled {
			return t, nil
		}
		if err := pause(ctx, linger/3); err != nil {
			return nil, err
		}
	}
}

// end cancels the entries' tokens, and returns a trust store that shows whoever got in before that.
func (o *Operator) end(ctx context.Context, t *trustStore, entries ...*entry) (*trustStore, error) {
	var cancelled bool
	for _, e := range entries {
		was, err := o.cancel(ctx, t, e)
		if err != nil {
			return nil, err
		}
		cancelled = cancelled || was
	}
	if !cancelled {
		return t, nil
	}
	if err := pause(ctx, linger); err != nil {
		return nil, err
	}
	return o.readTrust(ctx)
}

func pause(ctx context.Context, d time.Duration) error {
	if retry.Sleep(ctx, d) {
		return nil
	}
	return fault.New(fault.Unreachable, "stopped before the server had settled").Next("run again")
}

// pin notes which certificate an entry's token let in.
func (o *Operator) pin(ctx context.Context, e *entry, fingerprint string) error {
	if e.Fingerprint == fingerprint {
		return nil
	}
	if err := o.amend(ctx, e, func(e *entry) { e.Fingerprint = fingerprint }); !errors.Is(err, errOvertaken) {
		return err
	}
	return nil
}

// Standing is what the server knows of a name.
type Standing struct {
	// State is Expired when there is neither a live token nor a client.
	State operator.State
	// Ours is set when tokenjoin minted for the name.
	Ours        bool
	Fingerprint string
	Expires     time.Time
}

// Look changes nothing.
func (o *Operator) Look(ctx context.Context, name string) (Standing, error) {
	e, t, err := o.survey(ctx, name)
	if err != nil {
		return Standing{}, err
	}
	if e != nil {
		s := Standing{State: t.state(e), Ours: true, Expires: e.Expires}
		if s.State == operator.Joined {
			s.Fingerprint = t.admitted(e)[0]
		}
		if s.State == operator.Joined || s.State == operator.Pending {
			gone, err := o.homeless(ctx, e)
			if gone {
				s.State = operator.Orphaned
			}
			return s, err
		}
	}
	if clients := t.named[name]; len(clients) > 0 {
		return Standing{State: operator.Joined, Fingerprint: clients[0].Fingerprint}, nil
	} else if v := t.stranger(name, e); v != nil {
		return Standing{State: operator.Pending, Expires: v.Metadata.Expires}, nil
	}
	return Standing{State: operator.Expired, Ours: e != nil}, nil
}

// survey reads the entry before the tokens, so that the token which it names is either listed or has ended.
func (o *Operator) survey(ctx context.Context, name string) (*entry, *trustStore, error) {
	e, err := o.latest(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	t, err := o.settled(ctx, e)
	return e, t, err
}

// Revoke takes back all that tokenjoin made for a name: the token, its client, its key in the instance, and the
// entry. It is safe to repeat.
func (o *Operator) Revoke(ctx context.Context, name string) error {
	for {
		e, t, err := o.survey(ctx, name)
		if err != nil {
			return err
		} else if e == nil {
			o.closeLedger(ctx)
			return nil
		}
		if t, err = o.end(ctx, t, e); err != nil {
			return err
		}
		if err := o.distrust(ctx, t.admitted(e)); err != nil {
			return err
		}
		if err := o.unsetTokens(ctx, e); err != nil {
			return err
		}
		if err := o.strike(ctx, e); err != nil {
			return err
		}
	}
}

// unsetTokens removes an entry's dead tokens from its instance.
func (o *Operator) unsetTokens(ctx context.Context, e *entry) error {
	if e.Home == nil {
		return nil
	}
	inst, err := o.findHome(ctx, e.Home)
	if err != nil || inst == nil {
		return err
	}
	return o.unsetKey(ctx, Place{inst.Project, inst.Name, e.Home.Key}, e.minted)
}

// minted reports whether text is one of the entry's tokens.
func (e *entry) minted(text string) bool {
	digest := secretDigest(text)
	return digest != "" && (digest == e.Digest || slices.Contains(e.Earlier, digest))
}
