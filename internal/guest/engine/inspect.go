package engine

import (
	"context"
	"reflect"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/guest/schedule"
)

// Status reports on each join without changing anything. With verify it asks each joined server.
func (e *Engine) Status(ctx context.Context, req Request, verify bool) ([]report.Report, error) {
	req.Refresh = req.Refresh || verify
	return e.forEachJoin(ctx, req, schedule.Once, func(t *task, ctx context.Context) report.Report {
		r := t.report(ctx, nil)
		if t.TokenErr != nil {
			r.Notes = append(r.Notes, t.TokenErr.Error())
		}
		if verify && r.State != report.Joined {
			r.Err = fault.New(fault.NoToken, "not joined, so there is nothing to verify").Next("run `tokenjoin`")
		} else if verify {
			for _, e := range slices.Backward(t.Record.Active) {
				err := t.verify(ctx, e)
				r.Of(e.Type).Verified, r.Err = err == nil, worse(r.Err, err)
			}
		}
		r.Err = t.doubt(ctx, r.Err)
		return r
	})
}

func (t *task) verify(ctx context.Context, e *journal.Entry) error {
	c, err := t.credential(e)
	if err != nil {
		return err
	}
	return t.askServer(ctx, e, func() error { return c.Verify(ctx) })
}

// Check does all that a join does before it spends. It spends nothing and writes nothing.
func (e *Engine) Check(ctx context.Context, req Request) ([]report.Report, error) {
	return e.forEachJoin(ctx, req, schedule.Once, func(t *task, ctx context.Context) report.Report {
		r := t.report(ctx, nil)
		if e := t.nextExchange(); e == nil {
			r.Err = t.idle()
		} else if p, err := t.begin(ctx, e); err != nil {
			r.Err = err
		} else {
			if r.State != report.Refused {
				r.Type, r.State, r.Details, r.Files = e.Type, report.Ready, p.Details(), p.files
			}
			p.close()
		}
		if note := t.turn.Conflicts.NotYetWritten(ctx, t.Join, r.Err); note != "" {
			r.Err, r.Notes = nil, append(r.Notes, note)
		}
		r.Err = t.doubt(ctx, r.Err)
		return r
	})
}

// doubt has the turn start again if a run beside this one explains a failure. To `check`, a token that such a run has
// just spent looks stolen.
func (t *task) doubt(ctx context.Context, failure error) error {
	if !fault.Is(failure, fault.Refused) {
		if failure != nil {
			now, _ := t.Journal.Load(t.Name)
			t.stale = !reflect.DeepEqual(now, t.records.Record(t.Name))
		}
		return failure
	}
	// While an exchange is under way, the server may know more than the journal or the files do.
	midway := func(r *journal.Record) bool {
		return slices.ContainsFunc(slices.Concat(r.Pending, r.Active), func(e *journal.Entry) bool {
			return e.Refusal == "" && e.Todo.Install
		})
	}
	if len(t.records.Where(midway)) > 0 {
		writer, err := t.Journal.Lock(ctx, t.Log)
		if err == nil {
			writer.Unlock()
		} else if fault.IsTemporary(err) {
			return err
		}
	}
	now, _ := t.Journal.ReadAll(t.records)
	t.stale = len(now.Changed(t.records)) > 0
	return failure
}
