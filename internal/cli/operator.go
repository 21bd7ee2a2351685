package cli

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"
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
