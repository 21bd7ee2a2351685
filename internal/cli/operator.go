package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// operatorTimeout is how long an operator's command waits for a server unless told otherwise.
const operatorTimeout = time.Minute

// bounded gives a command a --timeout.
func bounded(cmd *cobra.Command, fallback time.Duration, run func(ctx context.Context, args []string) error) *cobra.Command {
	timeout := cmd.Flags().Duration("timeout", fallback, "wait at most this `DURATION` for the server")
	cmd.Flags().SortFlags = false
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), cmp.Or(*timeout, fallback))
		defer cancel()
		return run(ctx, args)
	}
	return cmd
}

func (a *app) mintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mint",
		Short: "Make a one-time token for a machine",
		Long:  "Makes a one-time token and prints it, and nothing else, on stdout. It finds the server as that server's own CLI does.",
		RunE: func(*cobra.Command, []string) error {
			return fault.New(fault.Usage, "mint needs a kind of server that it knows").Next("see `tokenjoin mint --help`")
		},
	}
	cmd.AddCommand(a.mintConsulCommand(), a.mintVaultCommand(), a.mintNomadCommand())
	return cmd
}

// printMinted is the one place where a secret is printed, and so does not pass through clean.
func (a *app) printMinted(text secret.Value) error {
	if !a.json {
		_, err := fmt.Fprintln(a.stdout, text.Reveal())
		return err
	}
	token, err := a.engine(new(guestFlags)).Parse(text)
	if err != nil {
		return err
	}
	return a.printJSON(struct {
		Text string `json:"token"`
		*join.Token
	}{text.Reveal(), token})
}

// sweeper is one kind of server that can be swept.
type sweeper struct {
	kind string
	// variables are the ones whose presence says that the operator uses this kind.
	variables []string
	sweep     func(ctx context.Context, dryRun bool) ([]operator.Join, error)
}

func (a *app) sweepCommand() *cobra.Command {
	var kinds []string
	for _, s := range a.sweepers() {
		kinds = append(kinds, s.kind)
	}
	cmd := &cobra.Command{
		Use:   "sweep [KIND...]",
		Short: "Remove what spent and expired tokens have left on the servers",
		Long: `Lists the joins that tokenjoin has minted for, and removes what is left of those
that are spent or expired. It touches nothing that tokenjoin did not make.

With no KIND it sweeps each server that the environment names, as CONSUL_HTTP_ADDR does.`,
		ValidArgs: kinds,
		Args:      cobra.OnlyValidArgs,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would be done")
	return bounded(cmd, 10*operatorTimeout, func(ctx context.Context, named []string) error {
		chosen := slices.DeleteFunc(a.sweepers(), func(s sweeper) bool {
			if len(named) > 0 {
				return !slices.Contains(named, s.kind)
			}
			return !slices.ContainsFunc(s.variables, func(name string) bool { return os.Getenv(name) != "" })
		})
		if len(chosen) == 0 {
			return fault.New(fault.Usage, "the environment names no server to sweep").Next("set CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN")
		}
		joins := []operator.Join{}
		var failure error
		for _, s := range chosen {
			swept, err := s.sweep(ctx, *dryRun)
			joins, failure = append(joins, swept...), cmp.Or(failure, err)
		}
		return a.printSweep(joins, *dryRun, failure)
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
		w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
		action := "ACTION"
		if dryRun {
			action += " (NOT TAKEN)"
		}
		fmt.Fprintln(w, "KIND\tNAME\tSTATE\tTOKEN EXPIRES\t"+action)
		for _, j := range joins {
			expires := "-"
			if !j.Expires.IsZero() {
				expires = j.Expires.UTC().Format(time.RFC3339)
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", j.Kind, clean(j.Name), j.State, expires, cmp.Or(j.Action, "-"))
		}
		_ = w.Flush()
	}
	if p != nil {
		a.complain(p)
		return shownError(p.Code)
	}
	return nil
}
