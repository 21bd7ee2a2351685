package nomad

import (
	"cmp"
	"context"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
)

// Sweep reports on every one-time ticket, and on tokenjoin's clients that are down. It removes what is left of the
// tickets that are spent or expired, and purges the clients that have been down for long enough.
func (o *Operator) Sweep(ctx context.Context, options records.Options) ([]operator.Join, error) {
	inv, err := o.inventory(ctx)
	if err != nil {
		return nil, err
	}
	listed := o.listed(inv)
	var clients []client
	unseen := records.Limit(ctx, func(ctx context.Context) (err error) { clients, err = o.clients(ctx); return err })
	for _, c := range clients {
		if c.marked && c.Status == statusDown {
			listed = append(listed, records.Listed{Name: c.Name, Read: o.readDown(c, options, inv.now)})
		}
	}
	rows, err := records.Sweep(ctx, kind, listed, options.DryRun)
	return rows, cmp.Or(unseen, err)
}

// listed has one entry for each of the inventory's receipts.
func (o *Operator) listed(inv *inventory) (listed []records.Listed) {
	for _, r := range inv.receipts {
		listed = append(listed, records.Listed{Name: r.name(), Read: func(ctx context.Context) (records.Record, error) {
			if there, err := o.read(ctx, r); !there {
				return records.Record{}, err
			}
			return o.describe(r, inv.now)
		}})
	}
	return listed
}

func (o *Operator) readDown(c client, options records.Options, now time.Time) records.Read {
	return func(ctx context.Context) (records.Record, error) {
		since, err := o.downSince(ctx, c)
		if since.IsZero() {
			return records.Record{}, err
		}
		d := records.Record{Name: c.Name, State: operator.Joined, Trusted: !options.Due(since, now)}
		if d.Trusted {
			return d, nil
		}
		purge := o.purge(c)
		d.End.What = purge.What + ", which has been down since " + since.Format(time.RFC3339)
		d.End.Do = func(ctx context.Context) error {
			if again, err := o.downSince(ctx, c); !again.Equal(since) {
				return cmp.Or(err, hashi.ErrConflict)
			}
			return purge.Do(ctx)
		}
		return d, nil
	}
}
