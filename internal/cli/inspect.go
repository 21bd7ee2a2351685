package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/sources/file"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "inspect [FILE]",
		Short:   "Show a token's kind, server and expiry, but never its secret",
		Long:    "Describes the token in FILE, or on stdin. It neither spends nor erases it, and contacts no server.",
		Example: "  lxc config get maas user.tokenjoin.token | tokenjoin inspect",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			place, err := a.tokenFile(append(args, file.Stdin)[0])
			if err != nil {
				return err
			}
			if place.Key == file.Stdin && isTerminal(a.stdin) {
				a.log.Info("reading the token from stdin; end it with Ctrl-D")
			}
			text, err := file.New(a.fs, a.stdin).Read(cmd.Context(), place.Key)
			// Settings beside the token matter only to a join.
			if inner, _, err := userdata.Unwrap(text.Reveal()); errors.Is(err, userdata.ErrHasSettings) {
				text = secret.New(inner)
			}
			var token *target.Token
			if err == nil {
				token, err = a.targets().Parse(text)
			}
			if err != nil {
				return fmt.Errorf("%v: %w", place, err)
			} else if token == nil {
				return fault.New(fault.NoToken, "no token found in %v", place).
					Next("name the file that holds it, or pipe it in")
			}
			return a.printToken(token)
		},
	}
}

func (a *app) printToken(token *target.Token) error {
	if a.json {
		return a.printJSON(token)
	}
	expires := "never, or not stated"
	if !token.Expires.IsZero() {
		expires = token.Expires.UTC().Format(time.RFC3339)
		if token.Expires.Before(time.Now()) {
			expires += " (past, by this machine's clock)"
		}
	}
	t := table{{"kind", token.Kind}}
	t.addSorted(token.Details)
	t.add("addresses", cmp.Or(strings.Join(token.Addresses, ", "), "none; join with --address"))
	t.add("expires", expires)
	t.print(a.stdout, "")
	return nil
}

func isTerminal(in io.Reader) bool {
	f, ok := in.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}
