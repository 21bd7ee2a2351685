package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/engine"
	"github.com/tokenjoin/tokenjoin/internal/guest/erase"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/output"
	"github.com/tokenjoin/tokenjoin/internal/guest/report"
	"github.com/tokenjoin/tokenjoin/internal/redact"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// maxFiltered leaves room for a pickle, which holds user-data more than once.
const maxFiltered = 4 * userdata.MaxSize

// cleaningCommand completes a command that works from the journal alone.
func (a *app) cleaningCommand(cmd *cobra.Command, run func(context.Context, *engine.Engine) error) *cobra.Command {
	flags := new(guestFlags)
	cmd.Flags().StringVar(&flags.stateDir, "state-dir", journal.DefaultDir, "the journal is in `DIR`")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if flags.stateDir == "" {
			return fault.New(fault.Usage, "--state-dir is empty").Next("name a folder, or leave the flag out")
		}
		return run(cmd.Context(), a.engine(flags))
	}
	return cmd
}

func (a *app) redactCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redact",
		Short: "Overwrite the tokens in cloud-init's caches",
		Long: `Hides every token, spent or not, in /run/cloud-init/instance-data.json, which any
user can read. Overwrites the spent ones in cloud-init's other caches and logs.
It uses no network and never waits for a join. "join" does the same by itself.`,
		Example: "  tokenjoin redact\n  tokenjoin redact --filter <user-data >user-data.clean",
	}
	filter := cmd.Flags().
		Bool("filter", false, "only copy stdin to stdout, with spent tokens overwritten and the length kept")
	return a.cleaningCommand(cmd, func(ctx context.Context, e *engine.Engine) error {
		if *filter {
			return a.filter(e)
		}
		copies, err := erase.Redact(ctx, e.Guest)
		return a.printCleared(engine.Cleared{Locations: copies}, err)
	})
}

// filter writes nothing unless it can write all, with every spent token gone.
func (a *app) filter(e *engine.Engine) error {
	if a.json {
		return fault.New(fault.Usage, "--filter prints its input, which --json cannot describe").
			Next("leave one of them out")
	}
	spent, err := erase.Finished(e.Guest)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(a.stdin, maxFiltered+1))
	if err != nil {
		return fault.New(fault.Local, "cannot read stdin: %w", err).Next("pass it again")
	} else if len(data) > maxFiltered {
		return fault.New(fault.Usage, "the input is over the limit of %d MiB", maxFiltered>>20).
			Next("check that it is the right file")
	}
	if data, _, err = redact.Scrub(data, e.Targets.Among(spent)); err != nil {
		return fault.New(fault.Local, "a spent token cannot be overwritten: %w", err).Next("decompress the input first")
	}
	_, err = a.stdout.Write(data)
	return err
}

func (a *app) resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove this machine's credentials and journal, for image capture",
		Long: `Removes every join's credentials and its journal, so that a machine made from an
image of this one starts afresh. Only what tokenjoin wrote goes: your own remotes,
key pairs and config stay, and so do unspent tokens. If the journal is gone, it
searches the usual folders and those in the config, and exits 1 if a file is left
that may hold credentials.

No server is told, so the identity stays valid there until it is removed. Stop the
programs that use the credentials first. Running it again is safe.`,
	}
	timeout := cmd.Flags().Duration("timeout", time.Minute, "wait at most this `DURATION` for a join that is at work")
	return a.cleaningCommand(cmd, func(ctx context.Context, e *engine.Engine) error {
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		docs, err := config.Files(a.fs, "")
		if err != nil {
			return err
		}
		if e.Journal.Dir == journal.DefaultDir {
			_ = os.Remove(bootedMark) // so that the timer does not join again before the image is captured
		}
		cleared, err := e.Reset(ctx, docs...)
		if !a.json && err == nil && len(cleared.Joins)+len(cleared.Files) == 0 {
			fmt.Fprintln(a.stdout, "nothing to reset")
		}
		return a.printCleared(cleared, err)
	})
}

func (a *app) printCleared(cleared engine.Cleared, failure error) error {
	out := struct {
		Joins  []string     `json:"reset"`
		Files  []string     `json:"files"`
		Kept   []string     `json:"kept,omitempty"`
		Copies []copyResult `json:"copies"`
		Error  *problem     `json:"error,omitempty"`
	}{
		append([]string{}, cleared.Joins...), append([]string{}, cleared.Files...), cleared.Kept,
		newJoinResult(report.Report{Locations: cleared.Locations}).Copies, describe(failure),
	}
	if a.json {
		if err := a.printJSON(out); err != nil {
			return cmp.Or(failure, err)
		}
	} else {
		var t table
		for _, name := range out.Joins {
			t.add("reset", name)
		}
		for _, path := range out.Files {
			t.add("file", path)
		}
		for _, path := range out.Kept {
			t.add("note", output.KeptNote(path))
		}
		for _, c := range out.Copies {
			t.add("token", fmt.Sprintf("%s: %s", c.Place, c.State))
			t.add("", c.Reason)
		}
		t.print(a.stdout, "")
	}
	if out.Error != nil {
		a.complain(out.Error)
		return shownError(out.Error.Code)
	}
	return nil
}
