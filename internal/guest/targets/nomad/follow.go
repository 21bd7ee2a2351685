package nomad

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
)

// Outdated implements [target.Credential].
func (c *credential) Outdated() (bool, []string) { return c.job.Moved(c.member.Own), nil }

// Follow implements [target.Credential].
func (c *credential) Follow(ctx context.Context) (stale []string, failure error) {
	m := c.member
	if !c.job.Moved(m.Own) {
		return nil, nil
	}
	var byAddress bool
	verifyAt := func(ctx context.Context, address string) (string, error) {
		there := *c
		there.member, there.finder = new(*m), new(*c.finder)
		there.member.Addresses, there.finder.First = nil, []string{address}
		defer there.Close()
		if err := there.Verify(ctx); err != nil {
			return "", err
		}
		byAddress = there.byAddress()
		return there.finder.Client.Address, nil
	}
	c.Close()
	moved, failure := c.job.Follow(ctx, &m.Own, &m.Addresses, verifyAt)
	if moved {
		m.ByAddress, c.grant.Details["address"] = byAddress, m.Addresses[0]
		stale = []string{filepath.Join(c.grant.Details["out"], credfolder.EnvFile)}
	}
	return stale, cmp.Or(c.store(), failure)
}
