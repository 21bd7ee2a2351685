package lxd

import (
	"context"
	"time"
)

// What follows is for an operator that comes back to a join much later, and has kept no token.

// Created tells an instance from an earlier one of the same name. It reports whether there is one at all, since
// the time is zero for an instance on a cluster member that is down.
func (o *Operator) Created(ctx context.Context, p Place) (when time.Time, found bool, err error) {
	if err := o.connect(ctx); err != nil {
		return when, false, err
	}
	p = o.whole(p)
	inst, err := o.instance(ctx, p.Project, p.Instance)
	if inst == nil || err != nil {
		return when, false, err
	}
	return inst.CreatedAt, true, nil
}

// TakeIf removes a key while it holds what dead accepts.
func (o *Operator) TakeIf(ctx context.Context, p Place, dead func(text string) bool) error {
	if err := o.connect(ctx); err != nil {
		return err
	}
	return o.unsetKey(ctx, o.whole(p), dead)
}

// MintedElsewhere reports whether the name's record is by now for another instance than the one created then.
func (o *Operator) MintedElsewhere(ctx context.Context, name string, created time.Time) (bool, error) {
	e, err := o.latest(ctx, name)
	return e != nil && e.Home != nil && !e.Home.Created.Equal(created), err
}

// MintedLike reports whether the name's record is for an instance, and has the request's rights.
func (o *Operator) MintedLike(ctx context.Context, req MintRequest) (bool, error) {
	e, err := o.latest(ctx, req.Name)
	return e != nil && e.Home != nil && e.grants(req.Restricted || len(req.Projects) > 0, req.Projects), err
}
