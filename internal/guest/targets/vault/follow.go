package vault

import (
	"cmp"
	"context"
	"encoding/json"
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
	moved, failure := c.job.Follow(ctx, &m.Own, &m.Addresses, c.verifyAt)
	if moved {
		c.Close()
		c.grant.Details["address"] = m.Addresses[0]
		stale = []string{filepath.Join(c.grant.Details["out"], credfolder.EnvFile)}
	}
	var err error
	c.grant.Data, err = json.Marshal(m)
	return stale, cmp.Or(err, failure)
}

func (c *credential) verifyAt(ctx context.Context, address string) (string, error) {
	job, m := c.job, *c.member
	job.Settings.Addresses, m.Addresses = []string{address}, nil
	client, err := c.newClient(job, &m)
	if err != nil {
		return "", err
	}
	defer client.Close()
	if err := (&credential{client: client, grant: c.grant.Clone()}).Verify(ctx); err != nil {
		return "", err
	}
	return client.finder.Client.Address, nil
}
