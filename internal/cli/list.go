package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/mint"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [KIND...]",
		Short: "Show the machines that have joined, or have a token",
		Long: `Shows each machine's state, rights, credential and expiry, as its server knows them.
Below the table it says why a machine is stuck, and which copies of a machine hold the
original's credential. It changes nothing.

With no KIND it lists the LXD that lxc would use, if there is one, and each server
that the environment names, as CONSUL_HTTP_ADDR does.`,
		Example:   "  tokenjoin list\n  tokenjoin list consul --json",
		ValidArgs: mint.Kinds,
		Args:      cobra.OnlyValidArgs,
	}
	remote := remoteFlag(cmd)
	return bounded(cmd, time.Minute, func(ctx context.Context, kinds []string) error {
		machines, err := a.mints().List(ctx, kinds, *remote)
		result := struct {
			Machines []operator.Machine `json:"machines"`
			Error    *problem           `json:"error,omitempty"`
		}{append([]operator.Machine{}, machines...), describe(err)}
		return a.printResult(result, result.Error, func() {
			if len(machines) > 0 || err == nil {
				a.printMachines(machines)
			}
		})
	})
}

func (a *app) printMachines(machines []operator.Machine) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "KIND\tNAME\tSTATE\tRIGHTS\tCREDENTIAL\tEXPIRES\tINSTANCE")
	var remarks table
	for _, m := range machines {
		// lxc shows and takes the first 12 digits of a fingerprint.
		credential := cmp.Or(fmt.Sprintf("%.12s", m.Fingerprint), m.Accessor)
		printRow(w, m.Kind, m.Name, string(m.State), brief(m.Rights), credential, timestamp(m.Expires), m.Instance)
		label := clean(m.Kind + " " + m.Name + ":")
		remarks.add(label, m.Reason)
		if len(m.Copies) > 0 {
			remarks.add(label, "its credential is also held by "+strings.Join(m.Copies, ", "))
		}
	}
	_ = w.Flush()
	if len(remarks) > 0 {
		text.WriteString("\n")
		remarks.print(&text, "")
	}
	fmt.Fprint(a.stdout, text.String())
}

// brief puts rights in the few words that fit a column.
func brief(r operator.Rights) string {
	if r.Everything {
		return "everything"
	}
	var parts []string
	for _, part := range [][2]string{
		{"projects", strings.Join(r.Projects, ",")}, {"policies", strings.Join(r.Policies, ",")},
		{"role", r.Role}, {"path", r.Path}, {"node", r.Node},
	} {
		if part[1] != "" {
			parts = append(parts, part[0]+"="+part[1])
		}
	}
	return strings.Join(parts, " ")
}
