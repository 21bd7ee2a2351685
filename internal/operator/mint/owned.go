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
