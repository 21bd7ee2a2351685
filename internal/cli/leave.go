package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
)

func (a *app) leaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "leave [NAME...]",
		Short: "Give up an identity on its server, and remove its credentials",
		Long: `Gives up each named join's identity, where its server allows that, and then removes
the credentials. Your own files and remotes stay. What is left for an operator is
printed, with its command. A machine with several joins must name them, or pass --all.

If the server cannot be reached, nothing is removed. Stop the programs that use the
credentials first. Running it again is safe, and prints what is left once more.

The machine joins again only with a fresh token or, for a login that needs none,
by "tokenjoin join NAME".`,
		Example: "  tokenjoin leave\n  tokenjoin leave --local vault",
	}
	var how engine.Leaving
	cmd.Flags().BoolVar(&how.All, "all", false, "leave every join")
	cmd.Flags().BoolVar(&how.Local, "local", false, "tell no server, and leave the identity to an operator")
	run := func(e *engine.Engine, ctx context.Context, req engine.Request) ([]report.Report, error) {
		if how.All && len(req.Names) > 0 {
			return nil, fault.New(fault.Usage, "--all takes no names").
				Next("leave out one or the other; nothing was changed")
		}
		return e.Leave(ctx, req, how)
	}
	return a.joinedCommand(cmd, run)
}
