package consul

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// anonymous is the accessor of the token that every cluster makes for itself when its ACLs start.
const anonymous = "00000000-0000-0000-0000-000000000002"

// clusterID is the nanosecond at which the anonymous token was made. Consul has no id of its own without Connect,
// and two clusters can share a CA, a datacenter's name and their addresses.
func (o *Operator) clusterID(ctx context.Context) (string, error) {
	var token struct{ CreateTime time.Time }
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/token/"+anonymous, nil, &token); err != nil || token.CreateTime.IsZero() {
		return "", err
	}
	return strconv.FormatInt(token.CreateTime.UnixNano(), 36), nil
}

// owns passes if the ticket was minted here.
func (o *Operator) owns(ctx context.Context, from ticket.ConsulExtra) error {
	id, err := o.clusterID(ctx)
	if err == nil && (id == "" || id != from.Cluster) {
		return o.conn.Foreign()
	}
	return err
}

// Track follows a ticket from [Operator.Mint] or [Operator.MintIntro].
func (o *Operator) Track(t *ticket.Ticket) operator.Tracker {
	there := *o
	there.conn.API.Realm = t.Realm // federated datacenters share their ACLs, and not their keys
	if t.Mode == modeAutoConfig {
		return introTracker{&there, t}
	}
	return tracker{&there, t}
}

// TicketID names a ticket to [Operator.Look] and [Operator.RevokeTicket]. It is not secret.
func TicketID(t *ticket.Ticket) string { return string(consulkv.IDOf(t)) }

// Look returns the state of a node's ticket, which is Expired if there is no record of it.
func (o *Operator) Look(ctx context.Context, node, id string) (operator.State, error) {
	r, err := o.record(ctx, node, consulkv.ID(id))
	switch {
	case err != nil:
		return "", err
	case r == nil:
		return operator.Expired, nil
	}
	return r.stateAt(o.conn.API.Now()), nil
}

// RevokeTicket removes all that a ticket's record names, the agent's token included. It is safe to repeat.
func (o *Operator) RevokeTicket(ctx context.Context, node, id string) error {
	r, err := o.record(ctx, node, consulkv.ID(id))
	if err != nil || r == nil {
		return err
	}
	return o.discard(ctx, r)
}

func (r *record) stateAt(now time.Time) operator.State {
	if r.state() == operator.Pending && !now.Before(r.Expires) {
		return operator.Expired
	}
	return r.state()
}

type tracker struct {
	o *Operator
	t *ticket.Ticket
}

// find gives nil for a ticket of this cluster's that has been removed.
func (k tracker) find(ctx context.Context) (*record, error) {
	r, err := k.o.record(ctx, k.t.Name, consulkv.IDOf(k.t))
	if err != nil || r != nil {
		return r, err
	}
	var from ticket.ConsulExtra
	_ = json.Unmarshal(k.t.Extra, &from) // then it names no cluster
	return nil, k.o.owns(ctx, from)
}

// State implements [operator.Tracker].
func (k tracker) State(ctx context.Context) (operator.State, error) {
	r, err := k.find(ctx)
	switch {
	case err != nil:
		return "", err
	case r == nil:
		return operator.Expired, nil
	}
	return r.stateAt(k.o.conn.API.Now()), nil
}

// Cancel implements [operator.Tracker]. A claimed ticket is left alone: its machine may need it to ask again.
func (k tracker) Cancel(ctx context.Context) (operator.State, error) {
	for {
		r, err := k.find(ctx)
		switch {
		case err != nil:
			return "", err
		case r == nil:
			return operator.Expired, nil
		case r.state() == operator.Claimed, r.state() == operator.Joined:
			return r.state(), nil
		}
		if err := k.o.end(ctx, r); err == nil {
			return operator.Expired, nil
		} else if !errors.Is(err, hashi.ErrConflict) {
			return "", err
		}
	}
}
