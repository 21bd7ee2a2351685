package provider

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

const (
	defaultTimeout = 5 * time.Minute
	// refreshTime is short, since a server that is down must not hold up the plan that would repair it.
	refreshTime = 15 * time.Second
)

// call is what the operator's code needs for one step of one resource.
type call struct {
	endpoints mint.Endpoints
	log       *slog.Logger
	mints     *mint.Service
}

// step is something that a resource does on its servers.
type step struct {
	// what completes "cannot ...".
	what    string
	servers servers
	timeout time.Duration
	diags   *diag.Diagnostics
}

// do runs a step, and reports whether it worked.
func (p *plugin) do(ctx context.Context, s step, work func(context.Context, call) error) bool {
	err := p.run(ctx, s, work)
	if err != nil && ctx.Err() != nil {
		// The operator's code cannot tell an interrupt from a server that is slow, and would blame the network.
		err = fault.New(fault.Unreachable, "interrupted: %w", err).Next("apply again")
	}
	if err != nil {
		s.diags.AddError("Cannot "+s.what, explain(err))
	}
	return err == nil
}

// refresh runs a step that only reads. What cannot be asked now is taken to be as it was.
func (p *plugin) refresh(ctx context.Context, s step, work func(context.Context, call) error) {
	if p.unknown {
		return
	}
	s.timeout = min(s.timeout, refreshTime)
	if err := p.run(ctx, s, work); err != nil {
		s.diags.AddWarning("Cannot "+s.what+", so it is taken to be unchanged", explain(err))
	}
}

func (p *plugin) run(ctx context.Context, s step, work func(context.Context, call) error) error {
	if p.unknown {
		// The variables would stand in for what is missing, and may name another server.
		return fault.New(fault.Usage, "the provider block has a value that is not known yet").
			Next("apply what it depends on first, with -target")
	}
	endpoints := s.servers.over(p.endpoints)
	log := slog.New(&messages{ctx: ctx, diags: s.diags})
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(s.timeout, defaultTimeout))
	defer cancel()
	return work(ctx, call{endpoints, log, p.newService(endpoints, log)})
}
