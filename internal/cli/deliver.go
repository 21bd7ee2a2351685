package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
	"github.com/tokenjoin/tokenjoin/internal/join"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/lxd"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// delivery is where a mint leaves its token, and whether it then waits.
type delivery struct {
	*app
	kind                                       string
	instance, project, remote, key, name, file string
	cloudConfig, wait                          bool
	timeout                                    time.Duration
	// host is the LXD server, once something has needed it.
	host *lxd.Operator
	// expires is the token's deadline, which an LXD token does not carry itself.
	expires time.Time
	rights  *operator.Rights
	start   time.Time
}

// minter makes a token.
type minter func(context.Context) (*operator.Minted, error)

// delivering completes a mint command. run checks its own flags, and calls issue.
func (a *app) delivering(cmd *cobra.Command, run func(ctx context.Context, d *delivery) error) *cobra.Command {
	d, set := &delivery{app: a, kind: cmd.Name()}, cmd.Flags()
	// A machine that is given several kinds of token needs a join for each.
	usual := d.kind
	if usual == "lxd" {
		usual = config.DefaultJoin
	}
	set.SortFlags = false
	set.StringVar(&d.instance, "instance", "", "write the token into a key of the LXD instance `[REMOTE:]NAME`, and do not print it")
	set.StringVar(&d.project, "project", "", "the `NAME` of that instance's project (default: the remote's)")
	set.StringVar(&d.remote, "remote", "", "the `NAME` of one of lxc's remotes (default: lxc's own)")
	set.StringVar(&d.key, "key", "", "that `KEY`, instead of "+instancekey.Key(usual))
	set.StringVar(&d.file, "file", "",
		"write the token to `FILE`, and do not print it; other text there needs --cloud-config")
	set.BoolVar(&d.cloudConfig, "cloud-config", false,
		"print it as a ready cloud-config, or merge it into the user-data in --file")
	set.StringVar(&d.name, "join-name", usual, "the `NAME` of the machine's join, in that key or cloud-config")
	set.BoolVar(&d.wait, "wait", false, "return once the machine has joined, and remove the token; cancel it if that does not happen")
	set.DurationVar(&d.timeout, "timeout", 0, "wait at most this `DURATION` (default: 1m, or with --wait as long as the token lasts)")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		defer func() {
			if d.host != nil {
				d.host.Close()
			}
		}()
		if err := d.validate(cmd); err != nil {
			return err
		}
		d.start = time.Now()
		return run(cmd.Context(), d)
	}
	return cmd
}

func (d *delivery) validate(cmd *cobra.Command) error {
	usage := func(text string) error {
		return fault.New(fault.Usage, "%s", text).Next("see `%s --help`", cmd.CommandPath())
	}
	// An unset variable in a script must not turn a delivery into a token in a log.
	for _, flag := range []string{"instance", "file"} {
		if cmd.Flags().Changed(flag) && cmd.Flag(flag).Value.String() == "" {
			return usage("--" + flag + " is empty")
		}
	}
	if remote, name, both := strings.Cut(d.instance, ":"); both {
		if name == "" || d.remote != "" && strings.TrimSuffix(d.remote, ":") != remote {
			return usage("--instance names no instance, or another remote than --remote")
		}
		d.remote, d.instance = remote, name
	}
	switch {
	case d.instance != "" && (d.file != "" || d.cloudConfig):
		return usage("--instance goes with neither --file nor --cloud-config")
	case d.instance == "" && (d.project+d.key != "" || d.remote != "" && d.kind != "lxd"):
		return usage("--project, --key and --remote say where an instance is, and need --instance")
	case d.timeout < 0:
		return usage("--timeout is negative")
	}
	return config.CheckName(d.name)
}

func (d *delivery) lxd() (host *lxd.Operator, err error) {
	if d.host == nil {
		d.host, err = lxd.NewOperator(os.Getenv, pinned.System(), d.remote, d.log)
	}
	return d.host, err
}

// place is nil unless the token goes to an instance.
func (d *delivery) place() *lxd.Place {
	if d.instance == "" {
		return nil
	}
	return &lxd.Place{Project: d.project, Instance: d.instance, Key: cmp.Or(d.key, instancekey.Key(d.name))}
}

func (d *delivery) destination() (operator.Destination, error) {
	if place := d.place(); place != nil {
		host, err := d.lxd()
		if err != nil {
			return nil, err
		}
		return host.Key(*place), nil
	} else if d.printed() {
		return terminal{d}, nil
	}
	path, err := filepath.Abs(d.file)
	if d.cloudConfig {
		return operator.UserDataFile(d.fs, path, d.name), err
	}
	return operator.File{FS: d.fs, Path: path, Content: d.content}, err
}

func (d *delivery) printed() bool { return d.instance == "" && (d.file == "" || d.file == "-") }

func (d *delivery) content(token secret.Value) secret.Value {
	if d.cloudConfig {
		return operator.CloudConfig(d.name, token)
	}
	return secret.New(token.Reveal() + "\n")
}

// within ends a context at --timeout, or else at fallback, from the command's start.
func (d *delivery) within(ctx context.Context, fallback time.Duration) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, d.start.Add(cmp.Or(d.timeout, fallback)))
}

// issue mints, delivers and waits. ttl is how long the token was asked to last.
func (d *delivery) issue(ctx context.Context, ttl time.Duration, mint minter) error {
	to, err := d.destination()
	if err != nil {
		return err
	}
	minting, cancel := d.within(ctx, operatorTimeout)
	defer cancel()
	var result mintResult
	m, err := operator.Issue(minting, func(ctx context.Context) (m *operator.Minted, err error) {
		if m, err = mint(ctx); err == nil {
			d.expires, d.rights = m.Expires.UTC(), &m.Rights
		}
		return m, err
	}, to, d.log)
	if err != nil {
		return err
	}
	if m.Token.Empty() {
		d.log.Info("that name has joined already, so nothing was minted")
		return d.conclude(mintResult{Token: &join.Token{Kind: d.kind}, State: operator.Joined}, nil)
	}
	d.announce(m.Rights)
	if !d.printed() {
		if result, err = d.describe(m.Token); err != nil {
			return err
		}
		result.Delivered = to.String()
		d.log.Info("the token is in " + to.String())
	}
	if d.wait {
		waiting, cancel := d.within(ctx, ttl+operatorTimeout)
		defer cancel()
		if err = operator.Wait(waiting, m, to, d.log); err == nil {
			d.log.Info("joined")
		}
		if result.State = ""; err == nil || fault.Is(err, fault.Pending) {
			result.State = operator.Joined
		}
	}
	return d.conclude(result, err)
}

// mintResult is what --json prints. Fields may be added, and never removed.
type mintResult struct {
	Text        string `json:"token,omitempty"`
	CloudConfig string `json:"cloud_config,omitempty"`
	*join.Token
	State     operator.State   `json:"state,omitempty"`
	Delivered string           `json:"delivered,omitempty"`
	Grants    *operator.Rights `json:"grants,omitempty"`
	Error     *problem         `json:"error,omitempty"`
}

func (d *delivery) describe(text secret.Value) (mintResult, error) {
	token, err := d.engine(new(guestFlags)).Parse(text)
	if err == nil {
		token.Expires = d.expires
	}
	return mintResult{Token: token, State: operator.Pending, Grants: d.rights}, err
}

// conclude prints no second document after a token that went to stdout.
func (d *delivery) conclude(result mintResult, failure error) error {
	if result.Error = describe(failure); d.json && result.Token != nil {
		if err := d.printJSON(result); err != nil {
			return cmp.Or(failure, err)
		}
	}
	if failure == nil {
		return nil
	}
	d.complain(result.Error)
	return shownError(result.Error.Code)
}

// terminal is stdout as an [operator.Destination]. It is the one place where a secret is printed, and so does
// not pass through clean.
type terminal struct{ d *delivery }

func (terminal) String() string                           { return "stdout" }
func (terminal) Check(context.Context) error              { return nil }
func (terminal) Take(context.Context, secret.Value) error { return nil }

func (t terminal) Put(_ context.Context, token secret.Value) error {
	content := t.d.content(token).Reveal()
	if !t.d.json {
		_, err := fmt.Fprint(t.d.stdout, content)
		return err
	}
	result, err := t.d.describe(token)
	if err != nil {
		return err
	}
	if result.Text = token.Reveal(); t.d.cloudConfig {
		result.CloudConfig = content
	}
	return t.d.printJSON(result)
}
