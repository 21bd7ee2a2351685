package consul

import (
	"cmp"
	"context"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
)

// Sweep reports on every ticket, and on the other nodes that are gone. It removes what is left of the tickets that are
// spent or expired, notes which agents have come and gone, and revokes those that have been gone for long enough.
func (o *Operator) Sweep(ctx context.Context, options records.Options) ([]operator.Join, error) {
	inv, err := o.inventory(ctx)
	if err != nil {
		return nil, err
	}
	// Tickets can be swept without the right to read nodes.
	unseen := records.Limit(ctx, func(ctx context.Context) error { return o.locate(ctx, inv) })
	if options.DeadFor == 0 && fault.Is(unseen, fault.Refused) {
		fault.Warn(o.conn.Log, "cannot tell which Consul nodes have gone: %v", unseen)
		unseen = nil
	}
	replaced := inv.replaced()
	rows, err := records.Sweep(ctx, kind, o.listed(inv, func(c *credential) records.Record {
		d := o.standing(c, inv.now)
		switch {
		case c.lost:
			d.End = records.Step{What: "delete a login's token, whose reply was lost", Do: o.deleting(c)}
		case c.foreign:
			return records.Record{}
		case replaced(c), c.token == nil && c.record == nil && c.node != nil && !c.node.known():
			d.End = records.Step{What: "remove the record of a token that is gone", Do: o.forgetting(c)}
		case options.Due(c.goneSince(), inv.now):
			d.End = o.reap(c)
		default:
			d.End, d.Trusted = d.End.Then(o.note(c, inv.now)), c.gone() && c.works(inv.now)
		}
		if c.record == nil && d.End.What == "" && !c.gone() {
			return records.Record{}
		}
		return d
	}), options.DryRun)
	return rows, cmp.Or(unseen, err)
}

// note brings a credential's sighting up to date. It has no What if there is nothing new.
func (o *Operator) note(c *credential, now time.Time) (step records.Step) {
	s := c.sighting()
	switch {
	case c.node == nil || !c.delivered():
		return step
	case c.gone() && c.goneSince().IsZero():
		s.Gone, s.Absence, step.What = now, c.node.absence(), "note that its agent is gone"
	case c.node.present() && (c.seen == nil || !s.Gone.IsZero()):
		s.Gone, s.Absence, step.What = time.Time{}, "", "note that its agent is running"
	}
	step.Do = func(ctx context.Context) error { return o.txn(ctx, s.step("cas")) }
	return step
}

// reap revokes one credential of a node that is gone. A ticket that is meant to replace the machine stays.
func (o *Operator) reap(c *credential) records.Step {
	what := "revoke it, since its agent has been gone since " + timestamp(c.goneSince())
	return records.Step{What: what, Do: func(ctx context.Context) error {
		found, err := o.look(ctx, c.name)
		if err != nil {
			return err
		}
		if c.node = new(found.byName[c.name]); c.goneSince().IsZero() {
			return hashi.ErrConflict
		}
		_, err = records.Take(ctx, o.revocation(c.name, *c.node, c), false)
		return err
	}}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
