package consul

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// introductions holds when auto_config last made a token for each node. Consul can only list all tokens, which a
// sweep must not do for every ticket. So the list is kept, and used only when Consul says that it has not changed.
type introductions struct {
	version tokensVersion
	last    map[string]time.Time
}

// tokensVersion changes whenever a token is made.
type tokensVersion struct{ cluster, datacenter, index string }

// introduced returns when the node was last given a token by auto_config, as of the server's time now.
func (o *Operator) introduced(ctx context.Context, cluster, node string) (last, now time.Time, err error) {
	const path = "/v1/acl/tokens?consistent"
	version := tokensVersion{cluster: cluster, datacenter: o.conn.API.Realm}
	// A list that a filter has left empty still has the index of all tokens.
	if err = o.conn.Retry(ctx, func() (err error) {
		version.index, err = o.conn.API.Index(ctx, path+"&authmethod=tokenjoin-none")
		return err
	}); err != nil {
		return last, now, err
	}
	now = o.conn.API.Now()
	known := o.introductions.Load()
	if known == nil || known.version != version || version.index == "" {
		var tokens []hashi.ConsulToken
		if err := o.conn.Do(ctx, http.MethodGet, path, nil, &tokens); err != nil {
			return last, now, err
		}
		known = &introductions{version, map[string]time.Time{}}
		for _, token := range tokens {
			if methodOf(token) == modeAutoConfig {
				if name := token.NodeIdentities[0].NodeName; token.CreateTime.After(known.last[name]) {
					known.last[name] = token.CreateTime
				}
			}
		}
		o.introductions.Store(known)
	}
	return known.last[node], now, nil
}

// introState says where an auto_config ticket stands. The catalog does not say since when it has held a node, so
// the token that the servers make for each JWT gives the time.
func (o *Operator) introState(ctx context.Context, t *ticket.Ticket, extra ticket.ConsulExtra) (operator.State, error) {
	cluster, err := o.clusterID(ctx)
	if err == nil && extra.Cluster == "" {
		err = o.ownsServers(ctx, t, extra.Join)
	} else if err == nil && extra.Cluster != cluster {
		err = o.conn.Foreign()
	}
	if err != nil {
		return "", err
	}
	switch last, now, err := o.introduced(ctx, cluster, t.Name); {
	case err != nil:
		return "", err
	case last.Before(t.Issued.Truncate(time.Second)):
		return records.At(operator.Pending, t.Expires, now), nil
	case now.Before(t.Expires):
		return o.arrived(ctx, t.Name)
	}
	return operator.Joined, nil
}

// arrived gives Joined for a node that is in the catalog, and Claimed for one that is not there yet.
func (o *Operator) arrived(ctx context.Context, node string) (operator.State, error) {
	var entry struct{ Node *struct{} }
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/catalog/node/"+url.PathEscape(node), nil, &entry); err != nil {
		return "", err
	} else if entry.Node != nil {
		return operator.Joined, nil
	}
	// Consul hides what a token may not read, and the catalog always holds the servers.
	var nodes []struct{}
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/catalog/nodes", nil, &nodes); err != nil {
		return "", err
	} else if len(nodes) == 0 || o.hidden(ctx, node) {
		return "", hiddenNodes("the node " + node)
	}
	return operator.Claimed, nil
}

// hidden asks whether the token lacks this one node. That is not a stable API, so only a clear no counts.
func (o *Operator) hidden(ctx context.Context, node string) bool {
	return errors.Is(o.mayRead(ctx, []string{node}), ErrHidden)
}

// ownsServers goes by the servers' addresses and CA, for a ticket that was signed without asking them for their id.
func (o *Operator) ownsServers(ctx context.Context, t *ticket.Ticket, servers []string) error {
	var peers []string
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/status/peers", nil, &peers); err != nil {
		return err
	}
	named := slices.ContainsFunc(peers, func(peer string) bool {
		return slices.Contains(servers, peer) || slices.Contains(servers, strings.TrimSuffix(peer, ":8300"))
	})
	trusted := len(o.conn.CAs) == 0 || slices.ContainsFunc(o.conn.CAs, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(t.CAs, func(der []byte) bool { return slices.Equal(der, ca.Raw) })
	})
	if !named || !trusted {
		return o.conn.Foreign()
	}
	return nil
}
