package mint

// An owned join is one that its caller keeps a record of, checks later and revokes in the end, as a Terraform
// resource does. The record holds no token that went to an instance.

import (
	"context"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/deliver"
)

// Owned is what the records of all owned joins hold.
type Owned struct {
	deliver.To
	// ID is an LXD client's name, or a Consul ticket's name in the KV store.
	ID string
	// InstanceCreated tells the instance from a later one of the same name.
	InstanceCreated time.Time
	Expires         time.Time
}

// Check is what a look at an owned join has found.
type Check struct {
	// Live is false once the machine has neither a credential nor a token, or is gone.
	Live   bool
	Joined bool
	// Drift says what an update has to mend, if anything.
	Drift string
}

// driftUnspent is the drift of a join whose credential was to be replaced.
const driftUnspent = "the new token has ended unspent, and the guest still has its old credential"

// Replaced reports whether another instance has the name that the join's instance had.
func (s *Service) Replaced(ctx context.Context, own Owned) (replaced bool, err error) {
	err = s.onHost(own.Remote, func(host LXDServer) error {
		created, _, err := host.Created(ctx, *own.InstanceKey())
		replaced = own.differs(created)
		return err
	})
	return replaced, err
}

// differs is false for the zero time, which is all that a server knows of an instance on a member that is down.
func (own *Owned) differs(created time.Time) bool {
	return !created.IsZero() && !created.Equal(own.InstanceCreated)
}

// moves reports whether a delivery is for another instance than the join's. It fails if there is no such instance,
// so that a mistyped name revokes nothing.
func (s *Service) moves(ctx context.Context, own Owned, to deliver.To) (bool, error) {
	err := s.onHost(to.Remote, func(host LXDServer) error { return host.Key(*to.InstanceKey()).Check(ctx) })
	if err != nil {
		return false, err
	}
	own.To = to
	return s.Replaced(ctx, own)
}

// create mints, delivers, fills in own, and waits if it is asked to. If it fails, it takes the token back.
func (j *job) create(ctx context.Context, own *Owned, ttl time.Duration, mint minter) error {
	err := j.issue(ctx, func(ctx context.Context) (m *operator.Minted, err error) {
		if key := j.InstanceKey(); key != nil {
			if own.InstanceCreated, _, err = j.host.Created(ctx, *key); err != nil {
				return nil, err
			}
		}
		return mint(ctx)
	})
	if j.minted == nil {
		return err
	}
	if own.Expires = j.minted.Expires; err != nil {
		ctx, cancel := operator.Cleanup(ctx)
		defer cancel()
		_ = j.to.Take(ctx, j.minted.Token) // an edit that was interrupted may have got through
		return err
	}
	if !j.Wait || j.minted.Token.Empty() {
		return nil
	}
	if err = j.await(ctx, ttl); fault.Is(err, fault.Pending) {
		fault.Warn(j.Log, "%v", err)
		return nil
	}
	return err
}

// undo takes back a creation that failed, and reports whether nothing is left.
func (j *job) undo(ctx context.Context, revoke func(context.Context) error) bool {
	if j.minted == nil || j.minted.Token.Empty() || j.minted.Reused {
		return true
	}
	ctx, cancel := operator.Cleanup(ctx)
	defer cancel()
	err := revoke(ctx)
	if err != nil {
		fault.Warn(j.Log, "what was minted is left, to be revoked later: %v", err)
	}
	return err == nil
}

// onHost connects to an LXD server for as long as work takes.
func (s *Service) onHost(remote string, work func(LXDServer) error) error {
	host, err := s.Servers.LXD(remote)
	if err != nil {
		return err
	}
	defer host.Close()
	return work(host)
}
