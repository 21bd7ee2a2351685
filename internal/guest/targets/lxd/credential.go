package lxd

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// credential is a key pair that a server has come to trust.
type credential struct {
	*job
	grant *journal.Grant
	// member is the grant's data.
	member *membership
	// link is nil until a server is needed, unless it is that of the exchange which brought the grant.
	link *link
}

// Load implements [target.Target].
func (t Target) Load(given target.Job, grant *journal.Grant) (_ target.Credential, err error) {
	c := &credential{grant: grant}
	if c.job, err = t.newJob(given); err != nil {
		return nil, err
	}
	if c.member, err = decodeMembership(grant.Data); err != nil {
		return nil, err
	}
	return c, nil
}

// ID implements [target.Credential].
func (c *credential) ID() string { return c.member.Fingerprint + c.member.fingerprint() }

// Close implements [target.Credential].
func (c *credential) Close() { c.link.close() }

// dial makes a connection of its own to the credential's server, for the caller to close.
func (c *credential) dial(ctx context.Context, pair keyPair) (*link, error) {
	return c.connect(ctx, c.addresses(c.member), c.member.Fingerprint, pair)
}

// reconnect makes sure that c.link is set.
func (c *credential) reconnect(ctx context.Context) (err error) {
	if c.link == nil {
		c.link, err = c.dial(ctx, c.member.keyPair)
	}
	return err
}

// Complete implements [target.Credential]. A grant from an earlier run may have been revoked since, and must not then
// replace one that works.
func (c *credential) Complete(ctx context.Context) (bool, error) {
	if c.Current == nil || c.Entry.Renews || c.link != nil {
		return false, nil
	}
	if err := c.reconnect(ctx); err != nil || c.link.trusted() {
		return false, err
	}
	return false, fault.New(fault.Refused, "%s: %w", c.link.Address, target.ErrRevoked).Next(mintAnother)
}

// Files implements [target.Credential].
func (c *credential) Files() ([]disk.File, error) {
	out, err := c.folder(c.member.Dir)
	if err != nil {
		return nil, err
	}
	if err := c.noteMove(out); err != nil {
		return nil, err
	}
	project, details := cmp.Or(c.options.Project, c.member.Project), c.grant.Details
	details["remote"], details["project"], details["out"] = out.remote, project, out.dir
	files, err := out.files(c.member, project)
	if err != nil {
		return nil, err
	}
	displaced, err := c.displaced(out)
	return append(displaced, files...), err
}

// noteMove checks that a new folder or remote is free, and remembers the folder that the credential moves out of.
func (c *credential) noteMove(out *folder) (err error) {
	m, was := c.member, c.grant.Details["out"]
	if was != out.dir || c.grant.Details["remote"] != out.remote {
		err = c.checkRemote(out, m)
	}
	if err != nil || was == out.dir || !m.Generated {
		return err
	}
	former := map[string]string{}
	maps.Copy(former, m.Former)
	former[was] = m.fingerprint()
	delete(former, out.dir)
	m.Former = former
	c.grant.Data, err = json.Marshal(m)
	return err
}

// displaced keeps a pair that somebody else has put in the folder since the claim was made. Other remotes may
// depend on it, and nothing else holds a copy.
func (c *credential) displaced(out *folder) ([]disk.File, error) {
	there, err := out.keyPair()
	if err != nil || there.Key == "" || there.Key == c.member.Key || c.member.replaced(there) || c.cloned(out, there) {
		return nil, err
	}
	cert, err := there.parse()
	if err != nil {
		return nil, nil //nolint:nilerr // Not a pair, so of no use to anyone.
	}
	suffix := "." + pinned.Fingerprint(cert.Leaf)[:12]
	c.Log.Warn("keeping the key pair that was in " + out.dir + " as " +
		lxcconfig.KeyFile + suffix + " and " + lxcconfig.CertFile + suffix)
	return []disk.File{
		{Path: out.path(lxcconfig.KeyFile + suffix), Data: []byte(there.Key), Mode: 0o600, Owner: out.owner},
		{Path: out.path(lxcconfig.CertFile + suffix), Data: []byte(there.Cert), Mode: 0o644, Owner: out.owner},
	}, nil
}

// Values implements [target.Credential].
func (c *credential) Values() (map[string]any, error) {
	m := c.member
	return map[string]any{"client_cert": m.Cert, "client_key": m.Key, "server_cert": m.ServerCert}, nil
}

// Refresh implements [target.Credential]. The grant holds no copy of anything that the server could change.
func (*credential) Refresh(context.Context) error { return nil }

// Verify implements [target.Credential]. It tries the pair that lxc would use, not the journal's copy.
func (c *credential) Verify(ctx context.Context) (err error) {
	out, err := c.folder(c.member.Dir)
	if err != nil {
		return err
	}
	pair, err := out.keyPair()
	if err != nil {
		return err
	}
	if pair != c.member.keyPair && len(c.sharers(out, pair)) == 0 {
		defer func() { err = target.Altered(err, out.path(lxcconfig.KeyFile), out.path(lxcconfig.CertFile)) }()
	}
	if _, err := pair.parse(); err != nil {
		return fault.New(fault.Local, "%s holds no usable key pair", out.dir).
			Next("run `tokenjoin renew` to restore it")
	}
	l, err := c.dial(ctx, pair)
	if err != nil {
		return err
	}
	defer l.close()
	if !l.trusted() {
		return l.revoked()
	}
	return nil
}
