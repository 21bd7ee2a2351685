package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/bootstrap"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/source/file"
	"github.com/tokenjoin/tokenjoin/internal/target/consul"
	"github.com/tokenjoin/tokenjoin/internal/target/nomad"
	"github.com/tokenjoin/tokenjoin/internal/target/vault"
)

type bootstrapFlags struct {
	secretFile, vaultPath, ageFile, ageIdentity string
	ageRecipients                               []string
}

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
		ValidArgs: []string{"consul", "nomad"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
	}
	var f bootstrapFlags
	set := cmd.Flags()
	set.StringVar(&f.secretFile, "secret-file", "", "read the secret from `FILE` (- is stdin); with no other place named, create it there if need be")
	set.StringVar(&f.vaultPath, "vault-path", "", "keep it in the field \"token\" of the KV version 2 secret at `PATH`")
	set.StringVar(&f.ageFile, "age-file", "", "keep it in `FILE`, encrypted with age")
	set.StringArrayVar(&f.ageRecipients, "age-recipient", nil, "encrypt that to the public `KEY` (repeatable)")
	set.StringVar(&f.ageIdentity, "age-identity", "", "decrypt it with the key in `FILE`, so that it can be verified")
	return bounded(cmd, joinTimeout, func(ctx context.Context, args []string) error {
		store, supplied, err := a.store(ctx, f)
		if err != nil {
			return err
		}
		var server bootstrap.Server
		if args[0] == "consul" {
			server, err = consul.NewOperator(os.Getenv, pinned.System(), a.log)
		} else {
			server, err = nomad.NewOperator(os.Getenv, pinned.System(), a.log)
		}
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

// store returns where the secret is kept, and the secret if one is supplied from elsewhere.
func (a *app) store(ctx context.Context, f bootstrapFlags) (store bootstrap.Store, supplied secret.Value, err error) {
	files := file.New(a.fs, a.stdin)
	usesAge := len(f.ageRecipients) > 0 || f.ageIdentity != ""
	switch {
	case f.vaultPath != "" && f.ageFile != "", usesAge != (f.ageFile != ""), f.vaultPath+f.ageFile+f.secretFile == "":
		return nil, supplied, fault.New(fault.Usage, "the secret needs one place: --vault-path, --age-file with --age-recipient, or --secret-file").
			Next("see `tokenjoin bootstrap --help`")
	case secret.New(f.secretFile).IsUUID():
		return nil, supplied, fault.New(fault.Usage, "that is a secret, where the name of a file belongs").Next("pipe it to `--secret-file -`")
	case f.vaultPath != "":
		o, err := vault.NewOperator(os.Getenv, pinned.System(), a.log)
		if err != nil {
			return nil, supplied, err
		}
		store = &vault.Store{Operator: o, Path: f.vaultPath}
	case f.ageFile != "":
		if store, err = a.ageFile(f); err != nil {
			return nil, supplied, err
		}
	case files.IsStream(f.secretFile):
		store = new(bootstrap.Nowhere)
	default:
		path, err := filepath.Abs(f.secretFile)
		return &bootstrap.File{FS: a.fs, Path: path}, supplied, err
	}
	if f.secretFile == "" {
		return store, supplied, nil
	}
	text, err := files.Read(ctx, f.secretFile)
	if supplied = secret.New(paste.Token(text.Reveal())); err == nil && !supplied.IsUUID() {
		err = bootstrap.NotUUID("--secret-file")
	}
	return store, supplied, err
}

// ageFile quotes none of the library's errors, which may repeat a private key given in the wrong place.
func (a *app) ageFile(f bootstrapFlags) (*bootstrap.File, error) {
	path, err := filepath.Abs(f.ageFile)
	if err != nil {
		return nil, err
	}
	store := &bootstrap.File{FS: a.fs, Path: path}
	if len(f.ageRecipients) > 0 {
		if store.Recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(f.ageRecipients, "\n"))); err != nil {
			return nil, fault.New(fault.Usage, "--age-recipient is not an age public key").Next("it starts with age1, and `age-keygen -y FILE` prints it")
		}
	}
	if f.ageIdentity != "" {
		data, err := os.ReadFile(f.ageIdentity)
		if err == nil {
			store.Identities, err = age.ParseIdentities(strings.NewReader(paste.Text(data)))
		}
		if err != nil {
			return nil, fault.New(fault.Usage, "--age-identity is not a readable file of age keys").Next("name the file that `age-keygen` wrote")
		}
	}
	for _, identity := range store.Identities {
		switch own := identity.(type) {
		case *age.X25519Identity:
			store.Recipients = append(store.Recipients, own.Recipient())
		case *age.HybridIdentity:
			store.Recipients = append(store.Recipients, own.Recipient())
		}
	}
	// The store counts recipients, to be sure that it drops none.
	seen := map[string]bool{}
	store.Recipients = slices.DeleteFunc(store.Recipients, func(r age.Recipient) bool {
		key := fmt.Sprint(r)
		again := seen[key]
		seen[key] = true
		return again
	})
	return store, nil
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
