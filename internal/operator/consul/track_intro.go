package consul

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// introductions remembers when auto_config last made a token for each node. Consul can only list all tokens,
// which a sweep must not do for every ticket.
type introductions struct {
	sync.Mutex

	datacenter string
	stale      time.Time
	last       map[string]time.Time
	// asOf is the server's time when it was read.
	asOf time.Time
}

func (o *Operator) introduced(ctx context.Context, node string) (last, asOf time.Time, err error) {
	known := o.introductions
	known.Lock()
	defer known.Unlock()
	if start := time.Now(); start.After(known.stale) || known.datacenter != o.conn.API.Realm {
		var tokens []hashi.ConsulToken
		if err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/tokens?consistent", nil, &tokens); err != nil {
			return last, asOf, err
		}
		known.datacenter, known.asOf, known.last = o.conn.API.Realm, o.conn.API.Now(), map[string]time.Time{}
		known.stale = time.Now().Add(10 * time.Since(start)) // so listing takes a tenth of the time at most
		for _, token := range tokens {
			if len(token.NodeIdentities) == 1 && strings.HasPrefix(token.Description, "Auto Config Token") {
				if name := token.NodeIdentities[0].NodeName; token.CreateTime.After(known.last[name]) {
					known.last[name] = token.CreateTime
				}
			}
		}
	}
	return known.last[node], known.asOf, nil
}

type introTracker struct {
	o *Operator
	t *ticket.Ticket
}

// State implements [operator.Tracker]. The catalog does not say since when it has held a node, so the token that
// the servers make for each JWT gives the time.
func (k introTracker) State(ctx context.Context) (operator.State, error) {
	if err := k.ours(ctx); err != nil {
		return "", err
	}
	last, now, err := k.o.introduced(ctx, k.t.Name)
	switch spent, over := !last.Before(k.t.Issued.Truncate(time.Second)), !now.Before(k.t.Expires); {
	case err != nil:
		return "", err
	case spent && over:
		return operator.Joined, nil
	case spent:
		return k.arrived(ctx)
	case over:
		return operator.Expired, nil
	}
	return operator.Pending, nil
}

func (k introTracker) arrived(ctx context.Context) (operator.State, error) {
	var entry struct{ Node *struct{} }
	if err := k.o.conn.Do(ctx, http.MethodGet, "/v1/catalog/node/"+url.PathEscape(k.t.Name), nil, &entry); err != nil {
		return "", err
	} else if entry.Node != nil {
		return operator.Joined, nil
	}
	// Consul hides what a token may not read, and the catalog always holds the servers.
	var nodes []struct{}
	if err := k.o.conn.Do(ctx, http.MethodGet, "/v1/catalog/nodes", nil, &nodes); err != nil {
		return "", err
	} else if len(nodes) == 0 || k.hidden(ctx) {
		return "", fault.New(fault.Refused, "this token may not read the node in the catalog").
			Next(`give it read on node_prefix ""`)
	}
	return operator.Claimed, nil
}

// hidden asks whether the token lacks this one node. That is not a stable API, so only a clear no counts.
func (k introTracker) hidden(ctx context.Context) bool {
	var answers []struct{ Allow bool }
	question := []object{{"Resource": "node", "Segment": k.t.Name, "Access": "read"}}
	err := k.o.conn.Retry(ctx, func() error {
		return k.o.conn.API.Recheck(ctx, k.o.conn.API.Do(ctx, http.MethodPost, "/v1/internal/acl/authorize", question, &answers))
	})
	return err == nil && len(answers) == 1 && !answers[0].Allow
}

// ours goes by the servers' addresses and CA for a ticket that was signed without asking them for their id.
func (k introTracker) ours(ctx context.Context) error {
	var extra ticket.ConsulExtra
	if _ = json.Unmarshal(k.t.Extra, &extra); extra.Cluster != "" { // a damaged one names no server either
		return k.o.owns(ctx, extra)
	}
	var peers []string
	if err := k.o.conn.Do(ctx, http.MethodGet, "/v1/status/peers", nil, &peers); err != nil {
		return err
	}
	named := slices.ContainsFunc(peers, func(peer string) bool {
		return slices.Contains(extra.Join, peer) || slices.Contains(extra.Join, strings.TrimSuffix(peer, ":8300"))
	})
	trusted := len(k.o.conn.CAs) == 0 || slices.ContainsFunc(k.o.conn.CAs, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(k.t.CAs, func(der []byte) bool { return slices.Equal(der, ca.Raw) })
	})
	if !named || !trusted {
		return k.o.conn.Foreign()
	}
	return nil
}

// Cancel implements [operator.Tracker]. A signature cannot be taken back.
func (k introTracker) Cancel(ctx context.Context) (operator.State, error) { return k.State(ctx) }
