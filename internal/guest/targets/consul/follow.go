package consul

import (
	"cmp"
	"context"
)

// Outdated implements [target.Credential].
func (c *credential) Outdated() (bool, []string) { return c.job.Moved(c.member.Own), nil }

// Follow implements [target.Credential]. No file names the servers' API, so only the journal changes.
func (c *credential) Follow(ctx context.Context) ([]string, error) {
	m := c.member
	if !c.job.Moved(m.Own) {
		return nil, nil
	}
	c.Close()
	moved, failure := c.job.Follow(ctx, &m.Own, &m.Addresses, c.verifyAt)
	if moved {
		c.grant.Details["address"] = m.Addresses[0]
	}
	return nil, cmp.Or(c.store(), failure)
}

func (c *credential) verifyAt(ctx context.Context, address string) (string, error) {
	there := *c
	there.member, there.finder = new(*c.member), new(*c.finder)
	there.member.Addresses, there.finder.First = nil, []string{address}
	defer there.Close()
	if err := there.Verify(ctx); err != nil {
		return "", err
	}
	return there.finder.Client.Address, nil
}
