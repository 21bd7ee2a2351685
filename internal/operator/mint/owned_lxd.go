package mint

import (
	"cmp"
	"context"
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNeedsInstance = errors.New("an owned LXD join needs an instance")
	ErrNotOurs       = errors.New("that tokenjoin did not make")
	ErrOtherJoin     = errors.New("with other rights than these or for no instance")
	ErrWasRestricted = errors.New("would get everything, but was restricted before")
)

// CreateLXD makes an owned join for an instance. It carries on from tokenjoin's own work for the same instance and
// rights, such as that of a run which was killed, and from nobody else's. A failure is undone: if that fails too, the
// join comes back beside the error, for the caller to revoke later.
func (s *Service) CreateLXD(ctx context.Context, r LXDRequest, d Delivery) (*Owned, error) {
	if d.Instance == "" {
		return nil, fault.New(fault.Usage, "%w", ErrNeedsInstance).Next("set %s", setting.Instance)
	}
	r.Name = cmp.Or(r.Name, d.Instance)
	j, req, err := s.beginLXD(r, d)
	if err != nil {
		return nil, err
	}
	defer j.close()
	own := &Owned{To: j.To, ID: r.Name}
	err = j.create(ctx, own, r.TTL, func(ctx context.Context) (*operator.Minted, error) {
		return j.mintOwned(ctx, req, r.statesRights())
	})
	if err != nil && j.undo(ctx, func(ctx context.Context) error { return revokeLXD(ctx, j.host, *own) }) {
		return nil, err
	}
	return own, err
}

func (j *job) mintOwned(ctx context.Context, req lxd.MintRequest, statesRights bool) (*operator.Minted, error) {
	before, err := j.ownState(ctx, req.Name)
	if err != nil {
		return nil, err
	}
	if before == operator.Joined || before == operator.Pending {
		if alike, err := j.host.MintedLike(ctx, req); err != nil {
			return nil, err
		} else if !alike {
			return nil, nameInUse("tokenjoin has already minted for %q, %w", req.Name, ErrOtherJoin)
		}
	} else if kept, err := j.host.Inherit(ctx, req, lxd.Stated{Rights: statesRights}); err != nil {
		return nil, err
	} else if kept.Inherited {
		// The caller's record could not show inherited rights, so the request has to name them.
		return nil, fault.New(fault.Usage, "%q %w", req.Name, ErrWasRestricted).
			Next("set %s, or %s = false", setting.Projects, setting.Restricted)
	}
	req.Replace = before == operator.Orphaned
	minted, err := j.host.Mint(ctx, req)
	if errors.Is(err, lxd.ErrNameTaken) {
		return nil, fault.New(fault.Usage, "%w", err).Next("set %s to another", setting.ClientName)
	}
	if err != nil || !minted.Token.Empty() && !minted.Reused {
		return minted, err
	}
	if _, err := j.ownState(ctx, req.Name); err != nil { // a stranger may have come since the first look
		return nil, err
	}
	j.Log.Warn("tokenjoin had already minted for " + req.Name +
		"; this resource now owns that join, and revokes it when it is destroyed")
	return minted, nil
}

// ownState refuses a name that is somebody else's.
func (j *job) ownState(ctx context.Context, name string) (operator.State, error) {
	s, err := j.host.Look(ctx, name)
	if err == nil && !s.Ours && s.State != operator.Expired {
		err = nameInUse("the server has a client or a token named %q %w", name, ErrNotOurs)
	}
	return s.State, err
}

func nameInUse(format string, args ...any) error {
	return fault.New(fault.Usage, format, args...).Next(
		"set %s to another, or remove that one with `lxc config trust remove` or `lxc config trust revoke-token`",
		setting.ClientName)
}

// CheckLXD reports whether the join's token is pending or its client is trusted. It changes nothing.
func (s *Service) CheckLXD(ctx context.Context, own Owned) (live bool, err error) {
	err = s.onHost(own.Remote, func(host LXDServer) error {
		now, err := host.Look(ctx, own.ID)
		if err != nil {
			return err
		}
		elsewhere, err := host.MintedElsewhere(ctx, own.ID, own.InstanceCreated)
		live = now.Ours && !elsewhere && (now.State == operator.Pending || now.State == operator.Joined)
		return err
	})
	return live, err
}

// RevokeLXD removes the join's token, client, key and record. It spares a join that has since been made for another
// instance under the same name.
func (s *Service) RevokeLXD(ctx context.Context, own Owned) error {
	return s.onHost(own.Remote, func(host LXDServer) error { return revokeLXD(ctx, host, own) })
}

func revokeLXD(ctx context.Context, host LXDServer, own Owned) error {
	if elsewhere, err := host.MintedElsewhere(ctx, own.ID, own.InstanceCreated); err != nil || elsewhere {
		return err
	}
	return host.Revoke(ctx, own.ID)
}
