package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// Unknown is the state in the row of a record that could not be read.
const Unknown operator.State = "unknown"

// recordTime is long enough to wait out an election.
const recordTime = 30 * time.Second

// Listed is a record that a server's list has shown.
type Listed struct {
	// Name is for the report, in case Read fails.
	Name string
	// Read gives a record with no state for one that has gone since, or is not ours after all.
	Read Read
}

// Sweep reports on the listed records, which come oldest first, and unless dryRun takes the step that each calls
// for. A record that fails says so in its row, and does not keep the sweep from the rest. The error is the first
// such record's.
func Sweep(ctx context.Context, kind string, listed []Listed, dryRun bool) (rows []operator.Join, failure error) {
	found, errs := make([]Record, len(listed)), make([]error, len(listed))
	lastJoined := map[string]int{}
	for i, l := range listed {
		errs[i] = limit(ctx, func(ctx context.Context) (err error) { found[i], err = l.Read(ctx); return err })
		if errs[i] != nil {
			found[i] = Record{Name: l.Name, State: Unknown, End: Step{What: "read the record"}}
		} else if found[i].State == operator.Joined {
			lastJoined[found[i].Name] = i
		}
	}
	for i, r := range found {
		step, err := r.End, errs[i]
		if r.State == "" {
			continue
		} else if spent(r.State) && r.Revoke.Do != nil && i < lastJoined[r.Name] {
			r.State, step = operator.Orphaned, r.Revoke
		}
		if err == nil && step.What != "" && !dryRun {
			err = limit(ctx, step.Do)
		}
		row := operator.Join{Kind: kind, Name: r.Name, State: r.State, Expires: r.Expires, Action: step.What}
		if errors.Is(err, hashi.ErrConflict) {
			row.Action = "none: it changed during the sweep"
		} else if err != nil {
			row.Action = fmt.Sprintf("FAILED to %s: %v", step.What, err)
			failure = cmp.Or(failure, fmt.Errorf("%s: %w", r.Name, err))
		}
		rows = append(rows, row)
	}
	return rows, failure
}

// limit keeps a record for which the server says "try again" for ever from using up the time of the rest.
func limit(ctx context.Context, work func(context.Context) error) error {
	share := recordTime
	if deadline, ok := ctx.Deadline(); ok {
		share = min(share, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, share)
	defer cancel()
	return work(ctx)
}
