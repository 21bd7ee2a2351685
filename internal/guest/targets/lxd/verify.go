package lxd

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// ErrProjectClosed means that the server trusts this machine, but not in the remote's project.
var ErrProjectClosed = errors.New("does not exist or is closed to this certificate")

// Verify implements [target.Credential]. It tries what lxc would use, and none of the journal's copies.
func (c *credential) Verify(ctx context.Context) error {
	out, err := c.place()
	if err != nil {
		return err
	}
	pair, err := out.pairInUse(c.member.Incus)
	if err != nil {
		return err
	}
	there, err := out.installed()
	if err != nil {
		return err
	}
	const restore = "run `tokenjoin renew` to restore it"
	blamePair := func(err error) error {
		if pair == c.member.keyPair || len(c.sharers(out, pair)) > 0 {
			return err
		}
		return target.Altered(err, out.path(lxcconfig.KeyFile), out.path(lxcconfig.CertFile))
	}
	switch _, unfit := pair.parse(); {
	case unfit != nil:
		return blamePair(fault.New(fault.Local, "%s holds no usable key pair", out.dir).Next(restore))
	case !there.listed:
		return fault.New(fault.Local, "%s has no remote %q", out.path(lxcconfig.ConfigFile), out.remote).
			Next("run `%s`; if the file is gone, `tokenjoin` restores it",
				c.command("remote", "add", out.remote, pinned.URL(c.member.Addresses[0])))
	case there.address == "":
		return fault.New(fault.Local, "the remote %q in %s has no https:// URL", out.remote, out.dir).
			Next("run `%s`", c.command("remote", "set-url", out.remote, pinned.URL(c.member.Addresses[0])))
	case there.fingerprint == "":
		path := out.path(out.serverCertFile())
		return target.Altered(fault.New(fault.Local, "%s holds no certificate", path).Next(restore), path)
	}
	l, err := c.connect(ctx, []string{there.address}, there.fingerprint, pair)
	if errors.Is(err, pinned.ErrUnreached) {
		return fault.Of(err).Next("check the network and the server; if it has moved, run `tokenjoin announce lxd` "+
			"on the host, or `tokenjoin join %s --address HOST:PORT` here", c.Settings.Name)
	} else if err != nil {
		return unproven(err)
	}
	defer l.close()
	if !l.trusted() {
		return blamePair(l.revoked())
	} else if end := l.Seen().Chain[0].NotAfter; l.now().After(end) {
		return fault.New(fault.Unproven, "%s: its certificate expired at %s, so lxc refuses it", l.Address, stamp(end)).
			Next("give the server a new one, and run `tokenjoin announce lxd` on the host")
	}
	return c.verifyProject(ctx, l, there.project)
}

func (c *credential) verifyProject(ctx context.Context, l *link, project string) error {
	usable, err := l.visibleProjects(ctx)
	if err != nil || slices.Contains(usable, project) {
		return err
	}
	// An identity may have rights to instances, and none to list projects.
	if len(usable) == 0 && c.member.Identity {
		err := lxdapi.Query(ctx, l.Client, http.MethodGet, "/1.0/instances?project="+url.QueryEscape(project), nil, nil)
		if err == nil {
			return nil
		} else if !lxdapi.Denied(err) {
			return l.failure(err)
		}
	}
	closed := fault.New(fault.Local, "the remote's project %q %w", project, ErrProjectClosed)
	switch {
	case len(usable) == 0:
		return closed.Next("grant it a project on the host, with `tokenjoin mint lxd --update --projects`")
	case c.options.Project == "" && project == c.grant.Details["project"]:
		return closed.Next("run `tokenjoin renew`, which chooses one of: %s", strings.Join(usable, ", "))
	}
	return closed.Next("grant it on the host, or choose with lxd.project or `%s` one of: %s",
		c.command("project", "switch"), strings.Join(usable, ", "))
}

func (c *credential) command(args ...string) string {
	return lxdapi.Command(c.member.Incus, "", args...)
}

// pairInUse is the folder's pair, unless the remote has one of its own, as Incus allows.
func (f *folder) pairInUse(incus bool) (pair keyPair, err error) {
	base := filepath.Join("clientcerts", f.remote)
	if !incus || f.fs.Missing(f.path(base+".key")) {
		return f.keyPair()
	}
	if pair.Cert, err = f.read(base + ".crt"); err == nil {
		pair.Key, err = f.read(base + ".key")
	}
	return pair, err
}
