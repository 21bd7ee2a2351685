// Package lxd mints, follows and sweeps the trust tokens of LXD and Incus, with an operator's rights.
package lxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/retry"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

const kind = "lxd"

// ErrNoRights means that the operator's own certificate is not enough.
var ErrNoRights = errors.New("you lack the rights for this")

// Operator is a connection to LXD or Incus with the operator's rights.
type Operator struct {
	client *pinned.Client
	// socket is set when the server is on this machine.
	socket string
	// project is where lxc would look for an instance.
	project string
	// remote is what goes before a name in a command for lxc, and is empty for its default remote.
	remote string
	// ledger is the project that holds the entries, once something has needed it.
	ledger string
	// anchor is the image that took new entries when the ledger was last read.
	anchor string
	server *api.Server
	recent reading
	log    *slog.Logger
}

// NewOperator finds one of lxc's remotes, or with "" the default one. It makes no request.
func NewOperator(getenv func(string) string, network pinned.Network, remote string, log *slog.Logger) (*Operator, error) {
	stock, err := readStockClient(getenv)
	if err != nil {
		return nil, err
	}
	remote = cmp.Or(strings.TrimSuffix(remote, ":"), stock.Default, localRemote)
	o := &Operator{project: cmp.Or(stock.Remotes[remote].Project, api.ProjectDefaultName), log: log}
	if remote != cmp.Or(stock.Default, localRemote) {
		o.remote = remote + ":"
	}
	if o.client, o.socket, err = stock.open(network, remote); err != nil {
		return nil, err
	}
	return o, nil
}

// Close drops the connection.
func (o *Operator) Close() { o.client.Hangup() }

// connect learns who the server is, once.
func (o *Operator) connect(ctx context.Context) error {
	if o.server != nil {
		return nil
	}
	server := new(api.Server)
	if err := o.get(ctx, "/1.0", server); err != nil {
		return err
	}
	if server.Auth != "trusted" {
		return fault.New(fault.Refused, "%w: %s does not trust your certificate", ErrNoRights, o.where()).
			Next("get a token from its administrator, and add the remote again")
	}
	o.server = server
	return nil
}

func (o *Operator) where() string { return cmp.Or(o.socket, o.client.Address) }

// command returns a command line for the server's own client.
func (o *Operator) command(project string, args ...string) string {
	args = slices.DeleteFunc(args, func(arg string) bool { return arg == "" })
	if project == api.ProjectDefaultName && o.project != project {
		args = append(args, "--project", project)
	}
	return lxdapi.Command(o.server != nil && o.server.Environment.Server == "incus", project, args...)
}

// at keeps a command that is pasted from acting on a namesake on another server. With "" it names the server.
func (o *Operator) at(name string) string { return o.remote + name }

// now is the server's time. Its Date header drops the fraction, which our clock supplies if the two agree.
func (o *Operator) now() time.Time {
	own, told := time.Now(), o.client.Seen().Time
	if told.IsZero() || !own.Before(told) && own.Sub(told) < 2*time.Second {
		return own
	}
	return told
}

func (o *Operator) get(ctx context.Context, path string, out any) error {
	return o.do(ctx, http.MethodGet, path, nil, out)
}

// remove deletes what may be gone already.
func (o *Operator) remove(ctx context.Context, path string) error {
	if err := o.do(ctx, http.MethodDelete, path, nil, nil); lxdapi.Status(err) != http.StatusNotFound {
		return err
	}
	return nil
}

// await makes a request that starts an operation, and waits for its end.
func (o *Operator) await(ctx context.Context, method, path string, in any) error {
	var op api.Operation
	err := o.do(ctx, method, path, in, &op)
	if err == nil {
		err = o.get(ctx, "/1.0/operations/"+url.PathEscape(op.ID)+"/wait", &op)
	}
	if err == nil && op.Err != "" {
		return o.classify(api.NewStatusError(http.StatusInternalServerError, op.Err))
	}
	return err
}

// do makes a request that is safe to repeat, and waits out a server that is restarting.
func (o *Operator) do(ctx context.Context, method, path string, in, out any) error {
	return retry.Do(ctx, o.log, func() error { return o.once(ctx, method, path, in, out) })
}

func (o *Operator) once(ctx context.Context, method, path string, in, out any) error {
	return o.classify(lxdapi.Query(ctx, o.client, method, path, in, out))
}

// classify keeps the status of an answer, and takes out of its text any token that the server repeats.
func (o *Operator) classify(err error) error {
	if err == nil {
		return nil
	}
	code := lxdapi.Status(err)
	answer := api.NewStatusError(code, secret.Scrub(err.Error()))
	switch {
	case code == 0:
		return pinned.Failure(o.where(), err)
	case code == http.StatusForbidden:
		return noRights("%s says: %w", o.where(), answer)
	case says(err, "database is locked", "instance is busy", "is shutting down", "not ready", "setup in progress"):
		return pinned.Failure(o.where(), answer)
	}
	return fault.New(fault.Refused, "%s: %w", o.where(), answer).Next("correct what the server objects to, then run again")
}

func noRights(format string, args ...any) error {
	return fault.New(fault.Refused, "%w: %w", ErrNoRights, fmt.Errorf(format, args...)).
		Next("use the host's own socket, or a remote whose certificate is not restricted")
}

// says reports whether the server's answer holds any of the phrases, which are in lower case.
func says(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if lxdapi.Status(err) != 0 && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return true
		}
	}
	return false
}
