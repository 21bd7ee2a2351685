package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func (a *app) announceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "announce lxd [NAME...]",
		Short: "Tell LXD's guests its new address or certificate",
		Long: `Writes the server's present certificate fingerprint and addresses into a key of each
instance that has joined, where the guest finds them at its next run. It replaces the
pending tokens that name others, and says what to set on a machine that is no instance.
A join that was given addresses of its own keeps them, unless a flag gives it others.`,
		Example:   "  tokenjoin announce lxd\n  tokenjoin announce lxd maas --address 10.0.0.1:8443",
		ValidArgs: []string{mint.LXD},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] != mint.LXD {
				return errors.New("announce needs the kind of server, which can only be lxd")
			}
			return nil
		},
	}
	var req lxd.AnnounceRequest
	set := cmd.Flags()
	set.StringArrayVar(&req.Addresses, "address", nil,
		"a `HOST:PORT` at which the machines reach the server, instead of the server's own (repeatable)")
	serversOwn := set.Bool("server-addresses", false, "drop an earlier --address, and send the server's own")
	set.BoolVar(&req.DryRun, "dry-run", false, "only show what would be done")
	remote := remoteFlag(cmd)
	return bounded(cmd, 10*time.Minute, func(ctx context.Context, args []string) error {
		if req.Names = args[1:]; *serversOwn && req.Addresses != nil {
			return fault.New(fault.Usage, "--address and --server-addresses exclude each other").
				Next("give one of them")
		} else if *serversOwn {
			req.Addresses = []string{}
		}
		joins, err := a.mints().AnnounceLXD(ctx, *remote, req)
		if joins == nil {
			return err
		}
		result := struct {
			Joins  []lxd.Announcement `json:"joins"`
			DryRun bool               `json:"dry_run"`
			Error  *problem           `json:"error,omitempty"`
		}{joins, req.DryRun, describe(err)}
		return a.printResult(result, result.Error, func() { a.printAnnouncements(joins, req.DryRun) })
	})
}

func (a *app) printAnnouncements(joins []lxd.Announcement, dryRun bool) {
	w, outcome := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0), "OUTCOME"
	if dryRun {
		outcome += " (DRY RUN)"
	}
	printRow(w, "NAME", "STATE", "INSTANCE", "FINGERPRINT", "ADDRESSES", outcome)
	var reasons table
	for _, j := range joins {
		printRow(w, j.Name, string(j.State), j.Instance, fmt.Sprintf("%.12s", j.Fingerprint),
			strings.Join(j.Addresses, ","), string(j.Outcome))
		if j.Reason != "" {
			reasons.add(clean(j.Name), j.Reason)
		}
	}
	if _ = w.Flush(); len(reasons) > 0 {
		fmt.Fprintln(a.stdout)
		reasons.print(a.stdout, "")
	}
}
