package lxd

import (
	"cmp"
	"context"
	"slices"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Follow implements [target.Credential]. A change that does not work yet holds up nothing else: the remote still
// leaves an address that has died, and a project that it may not use.
func (c *credential) Follow(ctx context.Context) (stale []string, _ error) {
	out, err := c.place()
	if err != nil {
		return nil, err
	}
	there, err := out.installed()
	if err != nil {
		return nil, err
	}
	m := c.member
	inUse, stored := cmp.Or(there.address, m.Addresses[0]), cmp.Or(there.fingerprint, m.Fingerprint)
	n := c.news(m, stored)
	wanted := cmp.Or(n.fingerprint, stored)
	fallback := [][]string{{inUse}}
	// An address that the user has set stays, alive or not, until there is news of where the server is.
	if inUse == m.Addresses[0] || len(n.moveTo)+len(n.announced) > 0 || wanted != stored {
		fallback = append(fallback, n.own, n.announced, m.Addresses)
	}
	l, unmet := c.search(ctx, wanted, append(n.preferred(inUse), fallback...))
	if l == nil && wanted != stored {
		if fallback = fallback[:1]; inUse == m.Addresses[0] {
			fallback = append(fallback, m.Addresses)
		}
		l, _ = c.search(ctx, stored, fallback)
	}
	c.postpone(n)
	if l == nil {
		return nil, cmp.Or(c.store(), unmet)
	}
	c.link.close()
	c.link = l
	usable, err := l.visibleProjects(ctx)
	if err != nil {
		return nil, cmp.Or(c.store(), err)
	}

	c.noteRename(out)
	head, project := m.Addresses[0], c.reviewProject(there, usable, m.Project)
	if l.Address != inUse || slices.Contains(slices.Concat(n.moveTo, n.announced), inUse) {
		m.Addresses = pinned.Addresses(lxdapi.DefaultPort, []string{l.Address}, m.Addresses)
	}
	if l.Address != inUse {
		overwrite(c.grant, partAddress)
	}
	if project || l.Address != inUse {
		stale = append(stale, out.path(lxcconfig.ConfigFile))
	}
	if l.fingerprint == n.fingerprint && (l.fingerprint != stored || l.fingerprint != m.Fingerprint) {
		m.certify(l)
		overwrite(c.grant, partCert)
		stale = append(stale, out.path(out.serverCertFile()))
	}
	if c.grant.Details["fingerprint"] = m.Fingerprint; head != m.Addresses[0] {
		c.grant.Details["address"] = m.Addresses[0]
	}
	if l.fingerprint == wanted && c.settle(n, l.Address) {
		return stale, c.store()
	}
	return stale, cmp.Or(c.store(), target.Stays(l.Address, n.asked, unmet))
}

// preferred lists the addresses that the news asks for, in the groups in which they are tried.
func (n news) preferred(inUse string) [][]string {
	groups := slices.Collect(slices.Chunk(n.moveTo, 1))
	if n.evicted {
		groups = slices.AppendSeq(groups, slices.Chunk(n.own, 1))
		if slices.Contains(n.announced, inUse) {
			groups = append(groups, []string{inUse})
		}
		groups = append(groups, n.announced)
	}
	return groups
}

// postpone keeps this run's flags for later runs, in case that they do not work yet.
func (c *credential) postpone(n news) {
	c.member.Own = n.move.Postponed
	if flag := c.Directions.Fingerprint; flag != "" && flag == n.fingerprint && !c.Directions.Shared {
		c.member.Awaited = flag
	}
}

// settle records the news that has been followed, once the server has proven the wanted certificate at an address. It
// reports whether that is all of it.
func (c *credential) settle(n news, address string) bool {
	m := c.member
	m.Pinned, m.Awaited = c.options.Fingerprint, ""
	moved := len(n.moveTo) == 0 || slices.Contains(n.moveTo, address)
	if moved {
		m.Own = n.move.Done
	}
	if n.evicted && !slices.Contains(slices.Concat(n.own, n.announced), address) {
		return false
	}
	known := m.Addresses
	if len(n.announced) > 0 {
		known = n.announced
	}
	m.Addresses = pinned.Addresses(lxdapi.DefaultPort, m.Addresses[:1], m.Own.Addresses, known)
	m.Heard, m.Overruled = cmp.Or(n.heard, m.Heard), n.overruled != "" && c.Directions.Fingerprint == ""
	return moved
}

// search returns a link to the first group of addresses at which a server has the fingerprint and trusts this machine.
// Each group is a race. The error is about the groups that came before, so it may come beside a link.
func (c *credential) search(ctx context.Context, fingerprint string, groups [][]string) (_ *link, failure error) {
	var tried []string
	var refusal, stranger error
	for _, group := range groups {
		group = slices.DeleteFunc(slices.Clone(group), func(a string) bool { return slices.Contains(tried, a) })
		if tried = append(tried, group...); len(group) == 0 {
			continue
		}
		l, err := c.probe(ctx, group, fingerprint)
		switch {
		case err == nil:
			return l, failure
		case fault.Is(err, fault.Refused):
			refusal = err
		case fault.Is(err, fault.Unproven):
			stranger = cmp.Or(stranger, err)
		}
		failure = cmp.Or(failure, err)
	}
	return nil, cmp.Or(refusal, stranger, failure)
}

// probe also tries the pair of a renewal that was cut short, which the server may have taken in the place of ours.
func (c *credential) probe(ctx context.Context, addresses []string, fingerprint string) (_ *link, failure error) {
	ctx, cancel := context.WithTimeout(ctx, target.ProbeLimit)
	defer cancel()
	for _, pair := range c.pairs() {
		l, err := c.connect(ctx, addresses, fingerprint, pair)
		if err != nil {
			return nil, unproven(err)
		} else if l.trusted() {
			return l, nil
		}
		l.close()
		failure = l.revoked()
	}
	return nil, failure
}
