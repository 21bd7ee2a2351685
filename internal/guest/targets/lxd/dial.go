package lxd

import (
	"cmp"
	"context"
	"errors"
	"slices"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// route is one way to a server.
type route struct {
	addresses   []string
	fingerprint string
	// sure is unset where it may lead to another server. That counts as ours only if it trusts this machine, or
	// answers where ours did.
	sure bool
}

// routes lists the ways to the credential's server: by the journal, by what lxc uses, and by news that is not followed
// yet.
func (c *credential) routes() []route {
	m := c.member
	if c.Successor != nil { // the remote is that one's
		routes := []route{{c.addresses(m), m.Fingerprint, true}}
		if next := c.successor(); next != nil && next.sameServer(m) {
			later := *c
			later.job, later.grant, later.member = new(*c.job), c.Successor.Grant, next
			later.Successor = nil
			return append(later.routes(), routes...)
		}
		return routes
	}
	there := c.remote()
	n := c.news(m, there.fingerprint)
	addresses := pinned.Addresses(lxdapi.DefaultPort,
		c.Directions.Addresses, []string{there.address}, c.addresses(m), n.announced)
	routes := []route{{addresses, m.Fingerprint, true}}
	if there.fingerprint != "" && there.fingerprint != m.Fingerprint {
		edited := route{addresses: addresses, fingerprint: there.fingerprint}
		if routes = append(routes, edited); there.address == m.Addresses[0] {
			slices.Reverse(routes)
		}
	}
	if n.fingerprint != "" && n.fingerprint != m.Fingerprint && n.fingerprint != there.fingerprint {
		routes = append(routes, route{addresses: addresses, fingerprint: n.fingerprint})
	}
	return routes
}

// dial makes a connection of its own to the credential's server, for the caller to close.
func (c *credential) dial(ctx context.Context, pair keyPair) (_ *link, failure error) {
	for _, r := range c.routes() {
		l, err := c.connect(ctx, r.addresses, r.fingerprint, pair)
		if err == nil && (r.sure || l.trusted() || l.Address == c.member.Addresses[0]) {
			return l, nil
		}
		l.close()
		failure = cmp.Or(failure, err)
	}
	return nil, unproven(failure)
}

// reconnect makes sure that c.link is set.
func (c *credential) reconnect(ctx context.Context) (err error) {
	if c.link == nil {
		c.link, err = c.dial(ctx, c.member.keyPair)
	}
	return err
}

// unproven names the cures for a server that a machine has joined, and whose certificate is not the expected one.
func unproven(err error) error {
	if !errors.Is(err, pinned.ErrUnproven) {
		return err
	}
	return fault.Of(err).Next("if the server has a new certificate, run `tokenjoin announce lxd` on the host, " +
		"or set lxd.fingerprint here; if not, check what answers at that address")
}
