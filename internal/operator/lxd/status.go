package lxd

import (
	"cmp"
	"context"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// A server ends a token first and adds its client after. In between it shows neither.
const (
	// clientDelay is how long a client may take to appear once its token has ended.
	clientDelay = 2 * time.Second
	// requestDelay is how long a request gets that had found the token just before it ended.
	requestDelay = 300 * time.Millisecond
)

// state judges a record. Claimed stands for a token that has just ended, whose client may be about to appear.
func (t *trustStore) state(r *record) operator.State {
	own := t.tokensOf(r)
	switch {
	case len(t.clientsOf(r)) > 0:
		return operator.Joined
	case r.Operation == "" && t.now.Before(r.Minted.Add(mintLimit)):
		return operator.Pending
	case r.Operation == "" || r.Fingerprint != "" || len(own) == 0:
		return operator.Expired
	case !own[0].running():
		return operator.Claimed
	case own[0].live(t.now) && (r.Expires.IsZero() || t.now.Before(r.Expires)):
		return operator.Pending
	}
	return operator.Expired
}

// settledTrust reads the trust store, and again for a moment while any of the records is Claimed. One that
// still is afterwards has let nobody in.
func (s *session) settledTrust(ctx context.Context, records ...*record) (*trustStore, error) {
	since := map[*record]time.Time{}
	for {
		asked := time.Now()
		t, err := s.readTrust(ctx)
		if err != nil {
			return nil, err
		}
		var unsettled bool
		for _, r := range records {
			if r != nil && t.state(r) == operator.Claimed {
				since[r] = cmp.Or(since[r], time.Now())
				unsettled = unsettled || asked.Sub(since[r]) < clientDelay
			}
		}
		if !unsettled {
			return t, nil
		}
		if err := pause(ctx, requestDelay/3); err != nil {
			return nil, err
		}
	}
}

// end cancels the records' tokens, and returns a trust store that shows whoever got in before that.
func (s *session) end(ctx context.Context, t *trustStore, records ...*record) (*trustStore, error) {
	var cancelled bool
	for _, r := range records {
		was, err := s.cancel(ctx, t, r)
		if err != nil {
			return nil, err
		}
		cancelled = cancelled || was
	}
	if !cancelled {
		return t, nil
	}
	if err := pause(ctx, requestDelay); err != nil {
		return nil, err
	}
	return s.readTrust(ctx)
}

// noteClient notes which certificate a record's token let in.
func (s *session) noteClient(ctx context.Context, r *record, fingerprint string) error {
	if r.Fingerprint == fingerprint {
		return nil
	}
	return unlessGone(s.updateRecord(ctx, r, func(r *record) { r.Fingerprint = fingerprint }))
}

// Status is what the server knows of a name.
type Status struct {
	// State is Expired when there is neither a live token nor a client.
	State operator.State
	// Ours is set when tokenjoin minted for the name.
	Ours        bool
	Fingerprint string
	Expires     time.Time
}

// Look changes nothing.
func (o *Operator) Look(ctx context.Context, name string) (Status, error) {
	s, err := o.begin(ctx)
	if err != nil {
		return Status{}, err
	}
	r, t, err := s.readName(ctx, name)
	if err != nil {
		return Status{}, err
	}
	if r != nil && (t.state(r) == operator.Joined || t.state(r) == operator.Pending) {
		status := Status{State: t.state(r), Ours: true, Expires: r.Expires}
		if status.State == operator.Joined {
			status.Fingerprint = t.clientsOf(r)[0]
		}
		if r.Owner != nil {
			if inst, err := o.findOwner(ctx, r.Owner); err != nil {
				return status, err
			} else if inst == nil {
				status.State = operator.Orphaned
			}
		}
		return status, nil
	}
	if clients := t.named[name]; len(clients) > 0 {
		return Status{State: operator.Joined, Fingerprint: clients[0].Fingerprint}, nil
	} else if op := t.foreignToken(name, r); op != nil {
		return Status{State: operator.Pending, Expires: op.Metadata.Expires}, nil
	}
	return Status{State: operator.Expired, Ours: r != nil}, nil
}

// MintedElsewhere reports whether the name's record is by now for another instance than the one created then.
func (o *Operator) MintedElsewhere(ctx context.Context, name string, created time.Time) (bool, error) {
	r, err := o.recordOf(ctx, name)
	return r != nil && r.Owner != nil && !r.Owner.Created.Equal(created), err
}

// MintedLike reports whether the name's record is for an instance, and has the request's rights.
func (o *Operator) MintedLike(ctx context.Context, req MintRequest) (bool, error) {
	r, err := o.recordOf(ctx, req.Name)
	return r != nil && r.Owner != nil && r.grants(req.Restricted || len(req.Projects) > 0, req.Projects), err
}

func (o *Operator) recordOf(ctx context.Context, name string) (*record, error) {
	s, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	return s.latest(ctx, name)
}

// readName reads the record before the tokens, so that the token which it names is either listed or has ended.
func (s *session) readName(ctx context.Context, name string) (*record, *trustStore, error) {
	r, err := s.latest(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	t, err := s.settledTrust(ctx, r)
	return r, t, err
}

// Revoke takes back all that tokenjoin made for a name: the token, its client, its key in the instance, and the
// record. It is safe to repeat.
func (o *Operator) Revoke(ctx context.Context, name string) error {
	s, err := o.begin(ctx)
	if err != nil {
		return err
	}
	for {
		r, t, err := s.readName(ctx, name)
		if err != nil {
			return err
		} else if r == nil {
			s.closeLedger(ctx)
			return nil
		}
		if t, err = s.end(ctx, t, r); err != nil {
			return err
		}
		if err := s.deleteCertificates(ctx, t.clientsOf(r)); err != nil {
			return err
		}
		if err := s.unsetTokens(ctx, r); err != nil {
			return err
		}
		if err := s.deleteRecord(ctx, r); err != nil {
			return err
		}
	}
}

// unsetTokens removes a record's dead tokens from its instance.
func (s *session) unsetTokens(ctx context.Context, r *record) error {
	if r.Owner == nil {
		return nil
	}
	inst, err := s.findOwner(ctx, r.Owner)
	if err != nil || inst == nil {
		return err
	}
	return s.unsetKey(ctx, Place{inst.Project, inst.Name, r.Owner.Key}, r.minted)
}
