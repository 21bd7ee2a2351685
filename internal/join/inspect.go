package join

import (
	"context"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// Status reports on each join without changing anything. With verify it asks each joined server.
func (e *Engine) Status(ctx context.Context, req Request, verify bool) ([]Report, error) {
	req.Refresh = req.Refresh || verify
	return e.each(ctx, req, func(ctx context.Context, t *task) Report {
		r := t.report(nil)
		if t.err != nil {
			r.Notes = append(r.Notes, t.err.Error())
		}
		switch {
		case !verify:
		case r.State != Joined:
			r.Err = fault.New(fault.NoToken, "not joined, so there is nothing to verify").Next("run `tokenjoin`")
		default:
			r.Err = t.verify(ctx)
			r.Verified = r.Err == nil
		}
		return r
	})
}

func (t *task) verify(ctx context.Context) error {
	session, err := t.open(t.record.Current)
	if err != nil {
		return err
	}
	defer session.Close()
	return session.Verify(ctx, t.record.Current.Answer)
}

// Check runs the prepare step of each join. It spends nothing and writes nothing.
func (e *Engine) Check(ctx context.Context, req Request) ([]Report, error) {
	return e.each(ctx, req, func(ctx context.Context, t *task) Report {
		r := t.check(ctx)
		if note := t.notYetWritten(ctx, r.Err); note != "" {
			r.Err, r.Notes = nil, append(r.Notes, note)
		}
		return r
	})
}

func (t *task) check(ctx context.Context) Report {
	target := t.redeemable()
	if target == nil {
		return t.report(t.idle())
	}
	p, err := t.prepare(ctx, target)
	r := t.report(err)
	if err != nil {
		return r
	}
	p.release()
	p.Close()
	if r.State != Refused {
		r.Kind, r.State, r.Details, r.Files = target.Kind(), Ready, p.plan.Details, p.files
	}
	return r
}

func (e *Engine) each(ctx context.Context, req Request, look func(context.Context, *task) Report) ([]Report, error) {
	ctx, cancel := withTimeout(ctx, req.Timeout)
	defer cancel()
	defer heartbeat(e.Log, "waiting for an answer")()
	s, err := e.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	reports := []Report{}
	for _, name := range s.names {
		var r Report
		for again := true; again; {
			before := e.records()
			if t, err := s.task(ctx, name); err != nil {
				r = t.report(err)
			} else {
				r = look(ctx, t)
			}
			again, r.Err = e.overtaken(ctx, before, r.Err)
		}
		if !req.IfPresent || !fault.Is(r.Err, fault.NoToken) {
			reports = append(reports, r)
		}
	}
	return reports, nil
}
