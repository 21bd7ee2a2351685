package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/operator/bootstrap/setup"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func (a *app) bootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bootstrap consul|nomad",
		Short: "Bootstrap a cluster's ACLs, in a way that can be repeated",
		Long: `Settles the management secret in the place that you name, waits for a leader, and
bootstraps with that secret. A later run verifies it and gives the same result.
It is safe from any machine, and on all servers at once. The secret is never printed.

The cluster is found as its own CLI finds it, and so is Vault.`,
		Example: `  tokenjoin bootstrap nomad --vault-path secret/nomad/bootstrap
  tokenjoin bootstrap consul --age-file consul.age --age-recipient age1...
  tokenjoin bootstrap nomad --secret-file nomad.token`,
		ValidArgs: setup.Kinds(),
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
	}
	var f setup.Place
	set := cmd.Flags()
	set.StringVar(&f.SecretFile, "secret-file", "",
		"read the secret from `FILE` (- is stdin); with no other place named, create it there if need be")
	set.StringVar(&f.VaultPath, "vault-path", "",
		"keep it in the field \"token\" of the KV version 2 secret at `PATH`")
	set.StringVar(&f.AgeFile, "age-file", "", "keep it in `FILE`, encrypted with age")
	set.StringArrayVar(&f.AgeRecipients, "age-recipient", nil, "encrypt that to the public `KEY` (repeatable)")
	set.StringVar(&f.AgeIdentity, "age-identity", "", "decrypt it with the key in `FILE`, so that it can be verified")
	return bounded(cmd, joinTimeout, func(ctx context.Context, args []string) error {
		host := setup.Host{Endpoint: mint.FromEnv(os.Getenv).Of, FS: a.fs, Stdin: a.stdin, Log: a.log}
		store, supplied, err := host.Store(ctx, f)
		if err != nil {
			return err
		}
		server, err := host.Server(args[0])
		if err != nil {
			return err
		}
		result, err := bootstrap.Run(ctx, server, store, supplied, a.log)
		if err != nil {
			return err
		}
		return a.printBootstrap(args[0], result)
	})
}

func (a *app) printBootstrap(kind string, result bootstrap.Result) error {
	if a.json {
		return a.printJSON(struct {
			Kind string `json:"kind"`
			bootstrap.Result
		}{kind, result})
	}
	headline := "already bootstrapped"
	if result.Changed {
		headline = "bootstrapped"
	}
	fmt.Fprintf(a.stdout, "%s: %s\n", kind, headline)
	t := table{{"secret", result.Store}}
	t.add("accessor", result.Accessor)
	if !result.Verified {
		t.add("note", "the stored secret was not tried; that takes --age-identity")
	}
	t.print(a.stdout, "  ")
	return nil
}
