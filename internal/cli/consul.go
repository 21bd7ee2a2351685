package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator/consul"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

func (a *app) mintConsulCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consul --node NAME",
		Short: "Make a ticket with which one machine becomes a Consul client",
		Long: `Makes a ticket that one machine can exchange for an agent token of its own, the CA
and the gossip key. Any ticket that the node has not spent is cancelled.

Consul is found through CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN, CONSUL_CACERT and their
companions. What the flags leave out is learnt from the agent there.`,
		Example: `  tokenjoin mint consul --node web-1 --instance web-1 --wait
  tokenjoin mint consul --auto-config --signing-key intro.key --print-server-config
  tokenjoin mint consul --auto-config --signing-key intro.key --node web-2`,
	}
	var req consul.MintRequest
	set := cmd.Flags()
	set.StringVar(&req.Node, "node", "", "the `NAME` of the node that is to join")
	addTicketFlags(set, &req.Request, "the servers' own", "CONSUL_CACERT")
	set.StringArrayVar(&req.Join, "join", nil, "a server's gossip `HOST:PORT`, or with --auto-config its RPC one (repeatable)")
	set.StringVar(&req.Datacenter, "datacenter", "", "the `NAME` of the datacenter")
	set.StringVar(&req.GossipKeyFile, "gossip-key-file", "", "the gossip key, from `FILE` instead of the cluster's keyring")
	autoEncrypt := set.Bool("auto-encrypt", false, "have the agent get its certificate from the servers (default: if they allow it)")
	autoConfig := set.Bool("auto-config", false, "sign an intro JWT for Consul's auto_config instead")
	keyFile := set.String("signing-key", "", "sign it with the PEM private key in `FILE`")
	serverConfig := set.Bool("print-server-config", false, "print the servers' stanza for that key, and mint nothing")

	return a.delivering(cmd, func(ctx context.Context, d *delivery) error {
		if set.Changed("auto-encrypt") {
			req.AutoEncrypt = autoEncrypt
		}
		if *autoConfig != (*keyFile != "") || *serverConfig && !*autoConfig {
			return fault.New(fault.Usage, "--auto-config and --signing-key go together, and --print-server-config needs both").
				Next("see `tokenjoin mint consul --help`")
		}
		if !*autoConfig {
			return mintConsul(ctx, d, req, nil)
		}
		key, err := consul.ReadSigningKey(*keyFile)
		if err != nil {
			return err
		}
		if !*serverConfig {
			return mintConsul(ctx, d, req, key)
		}
		stanza, err := key.ServerConfig()
		if err != nil {
			return err
		}
		return a.printJSON(stanza)
	})
}

func mintConsul(ctx context.Context, d *delivery, req consul.MintRequest, key *consul.SigningKey) error {
	o, err := consul.NewOperator(os.Getenv, pinned.System(), d.log)
	if err != nil {
		return err
	}
	defer o.Close()
	rights := consulRights(req, key != nil)
	return d.issue(ctx, req.TTL, ticketMinter(o, rights, func(ctx context.Context) (*ticket.Ticket, error) {
		if key != nil {
			return o.MintIntro(ctx, req, key)
		}
		return o.Mint(ctx, req)
	}))
}
