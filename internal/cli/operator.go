package cli

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func (a *app) mints() *mint.Service { return mint.New(mint.FromEnv(os.Getenv), a.log) }

// bounded gives a command a --timeout.
func bounded(cmd *cobra.Command, fallback time.Duration, run func(context.Context, []string) error) *cobra.Command {
	timeout := cmd.Flags().Duration("timeout", fallback, "wait at most this `DURATION` for the server")
	cmd.Flags().SortFlags = false
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), cmp.Or(*timeout, fallback))
		defer cancel()
		return run(ctx, args)
	}
	return cmd
}
