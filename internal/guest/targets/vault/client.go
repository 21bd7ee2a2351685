package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// client is one membership and the connection to its Vault. Exchanges and credentials are built on it.
type client struct {
	Target
	job     target.Job
	options Options
	finder  pinned.Finder
	member  *membership
	// configured is the result of route, once that is known.
	configured *ticket.Route
	// loggedIn is set once this client has made a token.
	loggedIn bool
}

func (t Target) newClient(job target.Job, m *membership) (*client, error) {
	c := &client{Target: t, job: job, member: m, finder: hashi.Vault.Finder(t.Network, job.Settings.Addresses)}
	return c, job.Settings.DecodeOptions(&c.options)
}

// Close implements [target.Exchange] and [target.Credential].
func (c *client) Close() { c.finder.Close() }

// configure returns the membership's route with the CA and the server name that the config has now. They outrank
// those of the ticket, and of any earlier config.
func (c *client) configure() (ticket.Route, error) {
	route := c.member.Route
	route.ServerName = cmp.Or(c.options.ServerName, route.ServerName)
	err := route.TrustFile(c.FS, c.options.CAFile)
	return route, err
}

// route is configure for a machine that has joined, which a lost ca_file must not cost its token.
func (c *client) route() ticket.Route {
	if c.configured == nil {
		route, err := c.configure()
		if c.configured = &route; err != nil {
			c.job.Log.Warn("vault.ca_file cannot be used, so the CA from before stays: " + err.Error())
		}
	}
	return *c.configured
}

// trustChanged reports whether the config proves the server otherwise than the membership does.
func (c *client) trustChanged() bool {
	return c.route().Bundle != c.member.Bundle || c.route().ServerName != c.member.ServerName
}

func (c *client) connect(ctx context.Context) error {
	route := c.route()
	trust := route.Trust()
	if route.ServerName != "" { // Vault has no usual name, so somebody chose this one, and it holds under any CA
		trust.Names = []string{route.ServerName}
	}
	return c.finder.Connect(ctx, c.member.Addresses, trust)
}

// as returns the API as the holder of a token sees it. An empty token is nobody.
func (c *client) as(token string) hashi.Client {
	return hashi.Vault.Client(c.finder.Client, secret.New(token), c.member.Namespace)
}

// now is Vault's clock at its latest reply.
func (c *client) now() time.Time { return c.finder.Client.Seen().Time }

// store puts the membership in a grant.
func (c *client) store(grant *journal.Grant) (err error) {
	out := cmp.Or(grant.Details["out"], c.member.Dir)
	grant.Details, grant.Expires = c.Details(), c.member.Expires
	grant.Details["out"] = out
	grant.Data, err = json.Marshal(c.member)
	return err
}

// Details implements [target.Exchange].
func (c *client) Details() map[string]string {
	m := c.member
	details := map[string]string{
		"type": m.Mode, "namespace": m.Namespace, "creation_path": m.Wrapping.CreationPath,
		"accessor": m.Accessor, "policies": strings.Join(m.Policies, ","),
	}
	if addresses := c.finder.Answered(m.Addresses); len(addresses) > 0 {
		details["address"] = addresses[0]
	}
	return credfolder.Details(m.Dir, details)
}
