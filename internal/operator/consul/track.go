package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// anonymous is the accessor of the token that every cluster makes for itself when its ACLs start.
const anonymous = "00000000-0000-0000-0000-000000000002"

// clusterID is the nanosecond at which the anonymous token was made. Consul has no id of its own without Connect,
// and two clusters can share a CA, a datacenter's name and their addresses.
func (o *Operator) clusterID(ctx context.Context) (string, error) {
	var token hashi.ConsulToken
	err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/token/"+anonymous, nil, &token)
	if err != nil || token.CreateTime.IsZero() {
		return "", err
	}
	return strconv.FormatInt(token.CreateTime.UnixNano(), 36), nil
}

// owns passes if the cluster with that id is this one.
func (o *Operator) owns(ctx context.Context, cluster string) error {
	id, err := o.clusterID(ctx)
	if err == nil && (id == "" || id != cluster) {
		return o.conn.Foreign()
	}
	return err
}

// Track follows a ticket from [Operator.Mint] or [Operator.MintIntro].
func (o *Operator) Track(t *ticket.Ticket) operator.Tracker {
	there := *o
	there.conn.API.Realm = t.Realm // federated datacenters share their ACLs, and not their keys
	var extra ticket.ConsulExtra
	_ = json.Unmarshal(t.Extra, &extra) // then it names no cluster and no server
	return records.Track(func(ctx context.Context) (records.Record, error) {
		if t.Mode == ticket.ConsulAutoConfig {
			state, err := there.introState(ctx, t, extra)
			return records.Record{State: state}, err // a signature cannot be taken back
		}
		r, err := there.record(ctx, t.Name, consulkv.IDOf(t))
		if err == nil && r == nil {
			return records.Record{State: operator.Expired}, there.owns(ctx, extra.Cluster)
		}
		return there.describe(r, there.conn.API.Now()), err
	})
}
