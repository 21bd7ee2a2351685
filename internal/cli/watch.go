package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
)

// watch joins whenever a source has changed, until it is told to stop. It reports a round only if that has changed
// something, or has failed otherwise than the one before.
func (a *app) watch(ctx context.Context, flags *guestFlags, names []string) error {
	req, err := a.request(flags, names)
	if err == nil && req.Token != nil {
		err = fault.New(fault.Usage, "--watch cannot watch the file of --token-file").Next("leave one of them out")
	}
	if err != nil {
		return a.reportJoin(nil, err)
	}
	req.IfPresent, req.Unattended = true, true
	e, said := a.engine(flags), ""
	started := func() {
		a.service.Status("watching for tokens and settings")
		a.service.Ready()
	}
	err = schedule.Watch(ctx, e.Sources, started, func() (temporary error) {
		reports, err := a.round(ctx, e, req, flags.config)
		failures := ""
		for _, r := range append(reports, report.Report{Err: err}) {
			if r.Err != nil {
				failures += fmt.Sprintln(r.Name, r.Err)
			}
			if fault.IsTemporary(r.Err) {
				temporary = r.Err
			}
		}
		if slices.ContainsFunc(reports, changed) || failures != said && ctx.Err() == nil {
			_ = a.reportJoin(reports, err) // the next change may cure it
			a.alignBootUnit(ctx, reports)
		}
		said = failures
		return temporary
	})
	if err != nil {
		return a.reportJoin(nil, err)
	}
	return nil
}

// round is one join, with the config files as they are now.
func (a *app) round(ctx context.Context, e *engine.Engine, req engine.Request, file string) ([]report.Report, error) {
	var err error
	if req.Config, err = config.Files(a.fs, file); err != nil {
		return nil, err
	}
	return e.Join(ctx, req)
}
