package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ticketServer is an operator's connection to a server that is joined with tickets.
type ticketServer interface {
	Track(t *ticket.Ticket) operator.Tracker
	Close()
}

// ticketKind is one kind of such server.
type ticketKind struct {
	name string
	// variables are the ones whose presence says that the operator uses this kind.
	variables []string
	open      func() (ticketServer, error)
}

func (k ticketKind) inUse() bool {
	return slices.ContainsFunc(k.variables, func(name string) bool { return os.Getenv(name) != "" })
}

// sweepRun is one `sweep`.
type sweepRun struct {
	*app
	lxd.SweepRequest
	remote string
	// servers are those that have answered, by kind.
	servers map[string]ticketServer
	joins   []operator.Join
}

func (a *app) sweepCommand() *cobra.Command {
	kinds := []string{"lxd"}
	for _, k := range a.ticketKinds() {
		kinds = append(kinds, k.name)
	}
	cmd := &cobra.Command{
		Use:   "sweep [KIND...]",
		Short: "Remove what spent and expired tokens have left on the servers",
		Long: `Lists the joins that tokenjoin has minted for. It cancels tokens that are past their
TTL, removes spent ones from LXD instances, reports those in snapshots and profiles,
and replaces a token that a restart of LXD has lost. It touches nothing that
tokenjoin did not make.

With no KIND it sweeps the LXD that lxc would use, if there is one, and each server
that the environment names, as CONSUL_HTTP_ADDR does.`,
		Example:   "  tokenjoin sweep --dry-run\n  tokenjoin sweep lxd --revoke-orphans",
		ValidArgs: kinds,
		Args:      cobra.OnlyValidArgs,
	}
	s := &sweepRun{app: a, servers: map[string]ticketServer{}, joins: []operator.Join{}}
	cmd.Flags().BoolVar(&s.DryRun, "dry-run", false, "only show what would be done")
	cmd.Flags().BoolVar(&s.RevokeOrphans, "revoke-orphans", false, "also revoke the LXD identities whose instances are gone")
	cmd.Flags().StringVar(&s.remote, "remote", "", "the `NAME` of one of lxc's remotes (default: lxc's own)")
	return bounded(cmd, 10*operatorTimeout, func(ctx context.Context, named []string) error {
		var failure error
		var tried bool
		for _, k := range a.ticketKinds() {
			if asked := slices.Contains(named, k.name); asked || k.inUse() {
				tried, failure = true, cmp.Or(failure, s.tickets(ctx, k, asked || len(named) == 0))
			}
		}
		if len(named) == 0 || slices.Contains(named, "lxd") {
			err := s.instances(ctx)
			if absent := errors.Is(err, lxd.ErrNoServer) && len(named) == 0 && s.remote == ""; absent && !tried {
				return fault.New(fault.Usage, "there is no server to sweep: %w", err).Next("set LXD_DIR, CONSUL_HTTP_ADDR or NOMAD_ADDR, or give --remote")
			} else if !absent {
				failure = cmp.Or(failure, err)
			}
		}
		for _, server := range s.servers {
			server.Close()
		}
		return s.print(failure)
	})
}

// tickets opens a server, which can then judge the tickets in instance keys, and with own also sweeps it.
func (s *sweepRun) tickets(ctx context.Context, k ticketKind, own bool) error {
	server, err := k.open()
	if err != nil {
		return err
	}
	s.servers[k.name] = server
	sweeper, ok := server.(interface {
		Sweep(ctx context.Context, dryRun bool) ([]operator.Join, error)
	})
	if !ok || !own {
		return nil
	}
	joins, err := sweeper.Sweep(ctx, s.DryRun)
	s.joins = append(s.joins, joins...)
	return err
}

func (s *sweepRun) instances(ctx context.Context) error {
	host, err := lxd.NewOperator(os.Getenv, pinned.System(), s.remote, s.log)
	if err != nil {
		return err
	}
	defer host.Close()
	s.Judge = s.judge
	joins, err := host.Sweep(ctx, s.SweepRequest)
	s.joins = append(s.joins, joins...)
	return err
}

// judgeTimeout keeps a server that is down from using up the sweep's time.
const judgeTimeout = 5 * time.Second

// judge asks a ticket's server where it stands. Without that server, only its expiry can tell.
func (s *sweepRun) judge(ctx context.Context, text secret.Value, now time.Time) (operator.Join, bool) {
	kind, _, _ := strings.Cut(strings.TrimPrefix(text.Reveal(), ticket.Prefix), ".")
	t, err := ticket.Parse(kind, text)
	if err != nil {
		return operator.Join{}, false
	}
	j := operator.Join{Kind: kind, Name: t.Name, State: operator.Pending, Expires: t.Expires}
	if server, ok := s.servers[kind]; ok {
		ctx, cancel := context.WithTimeout(ctx, judgeTimeout)
		defer cancel()
		if state, err := server.Track(t).State(ctx); err == nil {
			j.State = state
		} else if !errors.Is(err, operator.ErrForeign) {
			s.log.Warn(fmt.Sprintf("going by expiry alone for %s tickets: %v", kind, err))
			server.Close()
			delete(s.servers, kind)
		}
	}
	if j.State != operator.Joined && !t.Expires.IsZero() && now.After(t.Expires) {
		j.State = operator.Expired
	}
	return j, true
}

func (s *sweepRun) print(failure error) error {
	p := describe(failure)
	if s.json {
		if err := s.printJSON(struct {
			Joins  []operator.Join `json:"joins"`
			DryRun bool            `json:"dry_run"`
			Error  *problem        `json:"error,omitempty"`
		}{s.joins, s.DryRun, p}); err != nil {
			return err
		}
	} else if len(s.joins) > 0 || p == nil {
		s.printTable()
	}
	if p != nil {
		s.complain(p)
		return shownError(p.Code)
	}
	return nil
}

func (s *sweepRun) printTable() {
	w := tabwriter.NewWriter(s.stdout, 0, 0, 2, ' ', 0)
	action := "ACTION"
	if s.DryRun {
		action += " (NOT TAKEN)"
	}
	fmt.Fprintln(w, "KIND\tNAME\tSTATE\tTOKEN EXPIRES\tINSTANCE\t"+action)
	var left table
	for _, j := range s.joins {
		expires := "-"
		if !j.Expires.IsZero() {
			expires = j.Expires.UTC().Format(time.RFC3339)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", clean(j.Kind), clean(j.Name), j.State, expires, clean(cmp.Or(j.Instance, "-")), clean(cmp.Or(j.Action, "-")))
		for _, c := range j.Copies {
			left.add("left", fmt.Sprintf("the dead token of %s is in %s", j.Name, c.Place))
			left.add("", "to remove it: "+c.Command)
		}
	}
	_ = w.Flush()
	if len(left) > 0 {
		fmt.Fprintln(s.stdout)
		left.print(s.stdout, "")
	}
}
