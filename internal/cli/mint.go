package cli

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator/nomad"
	"github.com/tokenjoin/tokenjoin/internal/operator/vault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

const usualTTL = 10 * time.Minute

func (a *app) mintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mint",
		Short: "Make a one-time token for a machine",
		Long: `Makes a one-time token and leaves it in an LXD instance's key or in a file, or else
prints it, and nothing else, on stdout. It finds the server as that server's own CLI does.`,
		RunE: func(*cobra.Command, []string) error {
			return fault.New(fault.Usage, "mint needs a kind of server that it knows").Next("see `tokenjoin mint --help`")
		},
	}
	cmd.AddCommand(a.mintLXDCommand(), a.mintConsulCommand(), a.mintVaultCommand(), a.mintNomadCommand())
	return cmd
}

func addTicketFlags(set *pflag.FlagSet, req *ticket.Request, addressDefault, caDefault string) {
	set.DurationVar(&req.TTL, "ttl", usualTTL, "the `DURATION` for which the ticket can be spent")
	set.StringArrayVar(&req.Addresses, "address", nil, "a `HOST:PORT` at which the machine reaches the server, instead of "+addressDefault+" (repeatable)")
	set.StringVar(&req.CAFile, "ca-file", "", "the server's CA, from `FILE` instead of "+caDefault)
}

// ticketMinter follows the ticket that mint makes on server.
func ticketMinter(
	server ticketServer, rights operator.Rights, mint func(context.Context) (*ticket.Ticket, error),
) minter {
	return func(ctx context.Context) (*operator.Minted, error) {
		t, err := mint(ctx)
		if err != nil {
			return nil, err
		}
		return &operator.Minted{Token: t.Encode(), Expires: t.Expires, Rights: rights, Tracker: server.Track(t)}, nil
	}
}

func (a *app) mintLXDCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lxd (--instance NAME | --name NAME)",
		Short: "Make a trust token for LXD or Incus",
		Long: `Makes a trust token for one client. For a name that has a pending token it gives that
token, and for one that has joined it does nothing.

A new client is unrestricted, which is root on the host, unless --projects or --restricted
says otherwise. A name or an instance that tokenjoin has a record of keeps its rights.

LXD itself has one expiry for all tokens. --ttl is kept by --wait and by "sweep".

The server is the one that lxc would use: its default remote, or the local socket.`,
		Example: `  tokenjoin mint lxd --instance maas --projects maas --wait
  tokenjoin mint lxd --name ci --cloud-config --file user-data.yaml`,
	}
	var req lxd.MintRequest
	set := cmd.Flags()
	set.StringVar(&req.Name, "name", "", "the client's `NAME` (default: the instance's)")
	set.BoolVar(&req.Restricted, "restricted", false,
		"keep the client to --projects; --restricted=false lifts an earlier restriction")
	set.StringSliceVar(&req.Projects, "projects", nil, "the `NAMES` of the projects that it may use, with commas; implies --restricted")
	set.DurationVar(&req.TTL, "ttl", usualTTL, "the `DURATION` after which the token is to be cancelled")
	set.StringArrayVar(&req.Addresses, "address", nil, "a `HOST:PORT` at which the machine reaches the server, instead of the server's own (repeatable)")
	set.BoolVar(&req.Replace, "replace", false, "first revoke the token or the client; the new one keeps its settings")
	return a.delivering(cmd, func(ctx context.Context, d *delivery) error {
		if req.Place = d.place(); req.Place == nil && req.Name == "" {
			return fault.New(fault.Usage, "the token needs a client to be for").Next("give --instance NAME or --name NAME")
		}
		if set.Changed("projects") && len(req.Projects) == 0 && !set.Changed("restricted") {
			return fault.New(fault.Usage, "--projects is empty, and the client would not be restricted at all").
				Next("name the projects, or give --restricted for none or --restricted=false for everything")
		}
		o, err := d.lxd()
		if err != nil {
			return err
		}
		if set.Changed("join-name") {
			req.Join = d.name
		}
		reading, cancel := d.within(ctx, operatorTimeout)
		defer cancel()
		req, err = o.Inherit(reading, req, lxd.Stated{
			Rights: set.Changed("restricted") || set.Changed("projects"),
			Key:    set.Changed("join-name") || d.key != "",
		})
		if err != nil {
			return err
		}
		if d.name = cmp.Or(req.Join, d.name); req.Place != nil {
			d.key = req.Place.Key
		}
		return d.issue(ctx, req.TTL, func(ctx context.Context) (*operator.Minted, error) { return o.Mint(ctx, req) })
	})
}

func (a *app) mintVaultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "vault (--policy NAME | --token-role NAME | --approle ROLE | --kv PATH)",
		Short: "Make a ticket that one machine can unwrap",
		Long: `Has Vault wrap a new token, an AppRole secret id or a KV secret, and prints one line
that carries the wrapping token, the address and the CA.

Vault is found through VAULT_ADDR, VAULT_TOKEN, VAULT_CACERT and their companions.`,
		Example: `  tokenjoin mint vault --policy web
  tokenjoin mint vault --approle web
  tokenjoin mint vault --kv secret/civo --field production`,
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
	return a.delivering(cmd, func(ctx context.Context, d *delivery) error {
		// An unset variable in a script must not drop a role's limits, or choose another mount's role.
		for _, flag := range []string{"token-role", "mount"} {
			if set.Changed(flag) && cmd.Flag(flag).Value.String() == "" {
				return fault.New(fault.Usage, "--%s is empty", flag).Next("give it a value, or leave the flag out")
			}
		}
		o, err := vault.NewOperator(os.Getenv, pinned.System(), a.log)
		if err != nil {
			return err
		}
		defer o.Close()
		mint := func(ctx context.Context) (*ticket.Ticket, error) { return o.Mint(ctx, req) }
		return d.issue(ctx, req.TTL, ticketMinter(o, vaultRights(req), mint))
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
	return a.delivering(cmd, func(ctx context.Context, d *delivery) error {
		if req.Node == "" && req.TTL != usualTTL {
			return fault.New(fault.Usage, "Nomad keeps a one-time token for 10 minutes, and cannot be told otherwise").Next("leave --ttl out")
		}
		o, err := nomad.NewOperator(os.Getenv, pinned.System(), a.log)
		if err != nil {
			return err
		}
		defer o.Close()
		mint := func(ctx context.Context) (*ticket.Ticket, error) { return o.Mint(ctx, req) }
		return d.issue(ctx, req.TTL, ticketMinter(o, nomadRights(req), mint))
	})
}
