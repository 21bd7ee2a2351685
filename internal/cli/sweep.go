package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func (a *app) sweepCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sweep [KIND...]",
		Short: "Remove what spent and expired tokens have left on the servers",
		Long: `Lists the joins that tokenjoin has minted for. It cancels tokens that are past their
TTL, removes spent ones from LXD instances, reports those in snapshots and profiles,
and replaces a token that a restart of LXD has lost. It touches nothing that
tokenjoin did not make.

With no KIND it sweeps the LXD that lxc would use, if there is one, and each server
that the environment names, as CONSUL_HTTP_ADDR does.`,
		Example:   "  tokenjoin sweep --dry-run\n  tokenjoin sweep lxd --revoke-orphans",
		ValidArgs: []string{mint.LXD, mint.Consul, mint.Vault, mint.Nomad},
		Args:      cobra.OnlyValidArgs,
	}
	var req mint.SweepRequest
	set := cmd.Flags()
	set.BoolVar(&req.DryRun, "dry-run", false, "only show what would be done")
	set.BoolVar(&req.RevokeOrphans, "revoke-orphans", false, "also revoke the LXD identities whose instances are gone")
	set.StringVar(&req.Remote, "remote", "", "the `NAME` of one of lxc's remotes (default: lxc's own)")
	return bounded(cmd, 10*time.Minute, func(ctx context.Context, kinds []string) error {
		req.Kinds = kinds
		joins, err := a.mints().Sweep(ctx, req)
		if errors.Is(err, mint.ErrNothingToSweep) {
			return err
		}
		return a.printSweep(joins, req.DryRun, err)
	})
}

func (a *app) printSweep(joins []operator.Join, dryRun bool, failure error) error {
	p := describe(failure)
	if a.json {
		if err := a.printJSON(struct {
			Joins  []operator.Join `json:"joins"`
			DryRun bool            `json:"dry_run"`
			Error  *problem        `json:"error,omitempty"`
		}{joins, dryRun, p}); err != nil {
			return err
		}
	} else if len(joins) > 0 || p == nil {
		a.printJoins(joins, dryRun)
	}
	if p != nil {
		a.complain(p)
		return shownError(p.Code)
	}
	return nil
}

func (a *app) printJoins(joins []operator.Join, dryRun bool) {
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	action := "ACTION"
	if dryRun {
		action += " (NOT TAKEN)"
	}
	fmt.Fprintln(w, "KIND\tNAME\tSTATE\tTOKEN EXPIRES\tINSTANCE\t"+action)
	var left table
	for _, j := range joins {
		expires := "-"
		if !j.Expires.IsZero() {
			expires = j.Expires.UTC().Format(time.RFC3339)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", clean(j.Kind), clean(j.Name), j.State, expires,
			clean(cmp.Or(j.Instance, "-")), clean(cmp.Or(j.Action, "-")))
		for _, c := range j.Copies {
			left.add("left", fmt.Sprintf("the dead token of %s is in %s", j.Name, c.Place))
			left.add("", "to remove it: "+c.Command)
		}
	}
	_ = w.Flush()
	if len(left) > 0 {
		fmt.Fprintln(a.stdout)
		left.print(a.stdout, "")
	}
}
