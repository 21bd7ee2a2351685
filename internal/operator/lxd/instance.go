package lxd

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNoInstance   = errors.New("there is no such instance")
	ErrNoProject    = errors.New("there is no such project")
	ErrInstanceName = errors.New("is not the name of an instance")
)

// instance is one reading of an instance.
type instance struct {
	api.Instance
	etag string
}

// instance returns nil if there is none.
func (o *Operator) instance(ctx context.Context, project, name string) (*instance, error) {
	return find(ctx, o, project, name, func(c client, name string) (*instance, string, error) {
		inst, etag, err := c.GetInstance(name)
		if err != nil {
			return nil, "", err
		}
		inst.Project = project
		return &instance{*inst, etag}, etag, nil
	})
}

// recentInstance is the last one that was looked up. The steps of one mint each need it within moments, and each
// lookup costs the server several queries.
type recentInstance struct {
	*instance
	place Place
	until time.Time
}

func (o *Operator) mustFind(ctx context.Context, p Place) (*instance, error) {
	if err := o.connect(ctx); err != nil {
		return nil, err
	} else if p.Instance == "" || strings.Contains(p.Instance, "/") {
		return nil, fault.New(fault.Usage, "%q %w", p.Instance, ErrInstanceName).
			Next("see `%s`", o.command(p.Project, "list", o.at("")))
	} else if r := o.recent.Load(); r != nil && r.place == p && time.Now().Before(r.until) {
		return r.instance, nil
	}
	inst, err := o.instance(ctx, p.Project, p.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil {
		o.recent.Store(&recentInstance{inst, p, time.Now().Add(250 * time.Millisecond)})
		return inst, nil
	}
	listAll := o.command("", "list", o.at(""), "--all-projects")
	missing := fault.New(fault.Usage, "%s: %w", label(p.Project, p.Instance), ErrNoInstance).
		Next("create it first, or look for its name and %s in `%s`", setting.Project, listAll)
	return nil, cmp.Or(o.checkProject(ctx, p.Project), error(missing))
}

func (o *Operator) checkProject(ctx context.Context, name string) error {
	if name != "" {
		if project, err := find(ctx, o, "", name, client.GetProject); project != nil || err != nil {
			return err
		}
	}
	return fault.New(fault.Usage, "%q: %w", name, ErrNoProject).
		Next("see `%s`", o.command("", "project", "list", o.at("")))
}

func (o *Operator) instances(ctx context.Context) ([]api.Instance, error) {
	return list(ctx, o, "", func(c client) ([]api.Instance, error) {
		return c.GetInstances(lxdclient.GetInstancesArgs{AllProjects: true})
	})
}

// findOwner returns the instance wherever it is by now, or nil if it is gone.
func (o *Operator) findOwner(ctx context.Context, w *owner) (*api.Instance, error) {
	inst, err := o.instance(ctx, w.Project, w.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil && w.is(&inst.Instance) {
		return &inst.Instance, nil
	}
	all, err := o.instances(ctx)
	return w.among(all), err
}

// Created tells an instance from an earlier one of the same name. It reports whether there is one at all, since
// the time is zero for an instance on a cluster member that is down.
func (o *Operator) Created(ctx context.Context, p Place) (when time.Time, found bool, err error) {
	if err := o.connect(ctx); err != nil {
		return when, false, err
	}
	inst, err := o.instance(ctx, o.withDefaults(p).Project, p.Instance)
	if inst == nil {
		return when, false, err
	}
	return inst.CreatedAt, true, nil
}
