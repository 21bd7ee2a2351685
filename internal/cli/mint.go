package cli

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/target/nomad"
	"github.com/tokenjoin/tokenjoin/internal/target/vault"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

func addTicketFlags(set *pflag.FlagSet, req *ticket.Request, addressDefault, caDefault string) {
	set.DurationVar(&req.TTL, "ttl", 10*time.Minute, "the `DURATION` for which the ticket can be spent")
	set.StringArrayVar(&req.Addresses, "address", nil, "a `HOST:PORT` at which the machine reaches the server, instead of "+addressDefault+" (repeatable)")
	set.StringVar(&req.CAFile, "ca-file", "", "the server's CA, from `FILE` instead of "+caDefault)
}

func (a *app) printTicket(t *ticket.Ticket, err error) error {
	if err != nil {
		return err
	}
	return a.printMinted(t.Encode())
}

func (a *app) mintVaultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "vault (--policy NAME | --approle ROLE | --kv PATH)",
		Short: "Make a ticket that one machine can unwrap",
		Long: `Has Vault wrap a new token, an AppRole secret id or a KV secret, and prints one line
that carries the wrapping token, the address and the CA.

Vault is found through VAULT_ADDR, VAULT_TOKEN, VAULT_CACERT and their companions.`,
		Example: `  tokenjoin mint vault --policy web
  tokenjoin mint vault --approle web
  tokenjoin mint vault --kv secret/civo --field production`,
		Args: cobra.NoArgs,
	}
	var req vault.MintRequest
	set := cmd.Flags()
	set.StringArrayVar(&req.Policies, "policy", nil, "wrap a new token with the policy `NAME` (repeatable)")
	set.StringVar(&req.TokenRole, "token-role", "", "make that token through the token role `NAME`")
	set.DurationVar(&req.TokenTTL, "token-ttl", 0, "the `DURATION` for which that token lasts (default: Vault's)")
	set.StringVar(&req.AppRole, "approle", "", "wrap a new secret id for the AppRole `ROLE`")
	set.StringVar(&req.Mount, "mount", "approle", "the `PATH` at which AppRole is mounted")
	set.StringVar(&req.KV, "kv", "", "wrap the secret at `PATH`")
	set.StringArrayVar(&req.Fields, "field", nil, "first check that it has the field `NAME` (repeatable)")
	addTicketFlags(set, &req.Request, "VAULT_ADDR", "VAULT_CACERT")
	return bounded(cmd, operatorTimeout, func(ctx context.Context, _ []string) error {
		o, err := vault.NewOperator(os.Getenv, pinned.System(), a.log)
		if err != nil {
			return err
		}
		defer o.Close()
		return a.printTicket(o.Mint(ctx, req))
	})
}

func (a *app) mintNomadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "nomad (--policy NAME | --node NAME)",
		Short: "Make a ticket for an ACL token, or for a new Nomad client",
		Long: `With --policy, makes a new ACL token and prints a one-time ticket for it, which Nomad
keeps for 10 minutes. Your own token never reaches the machine.
With --node, prints a ticket that introduces that client to the cluster.

Nomad is found through NOMAD_ADDR, NOMAD_TOKEN, NOMAD_CACERT and their companions.`,
		Example: `  tokenjoin mint nomad --policy deploy --name runner-1
  tokenjoin mint nomad --node worker-1 --node-pool batch`,
		Args: cobra.NoArgs,
	}
	var req nomad.MintRequest
	set := cmd.Flags()
	set.StringArrayVar(&req.Policies, "policy", nil, "make an ACL token with the policy `NAME` (repeatable)")
	set.StringVar(&req.Name, "name", "", "call that token \"tokenjoin `NAME`\"")
	set.DurationVar(&req.TokenTTL, "token-ttl", 0, "the `DURATION` for which that token lasts (default: for ever)")
	set.StringVar(&req.Node, "node", "", "introduce the client `NAME`")
	set.StringVar(&req.Pool, "node-pool", "default", "the `NAME` of its node pool")
	set.StringArrayVar(&req.Servers, "server", nil, "a server's RPC `HOST:PORT`, instead of those that the cluster lists (repeatable)")
	addTicketFlags(set, &req.Request, "NOMAD_ADDR", "NOMAD_CACERT")
	return bounded(cmd, operatorTimeout, func(ctx context.Context, _ []string) error {
		if req.Node == "" && req.TTL != 10*time.Minute {
			return fault.New(fault.Usage, "Nomad keeps a one-time token for 10 minutes, and cannot be told otherwise").Next("leave --ttl out")
		}
		o, err := nomad.NewOperator(os.Getenv, pinned.System(), a.log)
		if err != nil {
			return err
		}
		defer o.Close()
		return a.printTicket(o.Mint(ctx, req))
	})
}
