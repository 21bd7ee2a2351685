package lxd

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/retry"
)

// instance returns nil if there is none.
func (o *Operator) instance(ctx context.Context, project, name string) (inst *lxdapi.Instance, err error) {
	err = retry.Do(ctx, o.log, func() error {
		inst, err = lxdapi.ReadInstance(ctx, o.client, project, name)
		return o.classify(err)
	})
	if lxdapi.Status(err) == http.StatusNotFound {
		return nil, nil
	}
	return inst, err
}

// reading is the instance that was last looked up, and has not been edited from here since. The steps of one
// mint each need it, and each lookup costs the server several queries.
type reading struct {
	place Place
	inst  *lxdapi.Instance
	when  time.Time
}

const recently = 250 * time.Millisecond

func (o *Operator) mustFind(ctx context.Context, p Place) (*lxdapi.Instance, error) {
	if err := o.connect(ctx); err != nil {
		return nil, err
	}
	if p.Instance == "" || strings.Contains(p.Instance, "/") {
		return nil, fault.New(fault.Usage, "%q is not the name of an instance", p.Instance).Next("see `%s`", o.command(p.Project, "list", o.at("")))
	}
	if r := o.recent; r.place == p && time.Since(r.when) < recently {
		return r.inst, nil
	}
	inst, err := o.instance(ctx, p.Project, p.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil {
		o.recent = reading{p, inst, time.Now()}
		return inst, nil
	}
	return nil, cmp.Or(o.checkProject(ctx, p.Project), error(fault.New(fault.Usage, "%s: %w", label(p.Project, p.Instance), ErrNoInstance).
		Next("create it first, or look for its name and --project in `%s`", o.command("", "list", o.at(""), "--all-projects"))))
}

func (o *Operator) checkProject(ctx context.Context, name string) error {
	err := o.get(ctx, "/1.0/projects/"+url.PathEscape(name), nil)
	if name == "" || lxdapi.Status(err) == http.StatusNotFound {
		return fault.New(fault.Usage, "%q: %w", name, ErrNoProject).Next("see `%s`", o.command("", "project", "list", o.at("")))
	}
	return err
}

func (o *Operator) instances(ctx context.Context) (all []*api.Instance, err error) {
	err = o.get(ctx, "/1.0/instances?recursion=1&all-projects=true", &all)
	return all, err
}

// findHome returns the instance wherever it is by now, or nil if it is gone.
func (o *Operator) findHome(ctx context.Context, h *home) (*api.Instance, error) {
	inst, err := o.instance(ctx, h.Project, h.Instance)
	if err != nil {
		return nil, err
	} else if inst != nil && h.is(&inst.Instance) {
		return &inst.Instance, nil
	}
	all, err := o.instances(ctx)
	for _, inst := range all {
		if h.is(inst) {
			return inst, nil
		}
	}
	return nil, err
}

// homeless reports whether an entry was made for an instance that is gone.
func (o *Operator) homeless(ctx context.Context, e *entry) (bool, error) {
	if e.Home == nil {
		return false, nil
	}
	inst, err := o.findHome(ctx, e.Home)
	return inst == nil && err == nil, err
}
