package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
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

func remoteFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("remote", "", "the `NAME` of one of lxc's remotes (default: lxc's own)")
}

// printResult prints what a command has found or done, even if it then failed with p.
func (a *app) printResult(asJSON any, p *problem, asText func()) error {
	if !a.json {
		asText()
	} else if err := a.printJSON(asJSON); err != nil {
		return err
	}
	if p != nil {
		a.complain(p)
		return shownError(p.Code)
	}
	return nil
}

// printRow writes one row of a table whose columns are split by tabs.
func printRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = clean(cmp.Or(cell, "-"))
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}

// timestamp is empty for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}
