package nomad

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/nomadvar"
)

// Track follows a ticket from [Operator.Mint].
func (o *Operator) Track(t *ticket.Ticket) operator.Tracker {
	if t.Mode == ticket.NomadClient {
		return introTracker{o, t}
	}
	k := tracker{o: o}
	_ = json.Unmarshal(t.Extra, &k.Extra) // then it has no receipt
	return k
}

// signingKeys lists their ids. Nomad before 1.7 shows none.
func (o *Operator) signingKeys(ctx context.Context) (ids []string, err error) {
	err = o.conn.Retry(ctx, func() error { ids, err = o.conn.API.SigningKeys(ctx); return err })
	return ids, err
}

// owns passes if the signing key is this cluster's.
func (o *Operator) owns(ctx context.Context, key string) error {
	ids, err := o.signingKeys(ctx)
	if err == nil && !slices.Contains(ids, key) {
		return o.conn.Foreign()
	}
	return err
}

type tracker struct {
	o *Operator
	nomadvar.Extra
}

// State implements [operator.Tracker].
func (k tracker) State(ctx context.Context) (operator.State, error) {
	r, state, err := k.find(ctx)
	if r != nil {
		state = r.stateAt(k.o.conn.API.Now())
	}
	return state, err
}

// find returns the ticket's record, or else its state.
func (k tracker) find(ctx context.Context) (*record, operator.State, error) {
	if !k.ID.Valid() {
		return nil, operator.Pending, nil // nothing can be known of a ticket with no receipt
	}
	r, err := k.o.record(ctx, k.ID)
	if err != nil {
		return nil, "", err
	}
	var token hashi.NomadToken
	if err = k.o.conn.Do(ctx, http.MethodGet, tokenPath(k.Accessor), nil, &token); gone(err) != nil {
		return nil, "", err
	}
	exists, linked := err == nil, slices.Contains(token.Policies, k.ID.Policy())
	switch {
	case r != nil && linked:
		r.tokens = []hashi.NomadToken{token}
	case r != nil && !exists && r.state() == operator.Pending:
		r.Items.Expires = k.o.conn.API.Now() // its token was deleted
	case r != nil:
	case linked:
		return nil, operator.Pending, nil // someone has deleted the variable
	case exists:
		return nil, operator.Joined, nil
	default:
		if err := k.o.owns(ctx, k.Key); err != nil {
			return nil, "", err
		}
		return nil, operator.Expired, nil
	}
	return r, "", nil
}

// Cancel implements [operator.Tracker].
func (k tracker) Cancel(ctx context.Context) (operator.State, error) {
	for {
		r, state, err := k.find(ctx)
		if r == nil {
			return state, err
		} else if r.state() == operator.Joined {
			return operator.Joined, nil
		}
		if err := k.o.end(ctx, r); err == nil {
			return operator.Expired, nil
		} else if !errors.Is(err, hashi.ErrConflict) {
			return "", err
		}
	}
}

// lastRegistered returns the index at which the newest node that the JWT fits has registered, or 0.
func (o *Operator) lastRegistered(ctx context.Context, c ticket.NomadClaims) (index uint64, err error) {
	var nodes []struct {
		NodePool    string
		CreateIndex uint64
	}
	err = o.conn.Do(ctx, http.MethodGet, "/v1/nodes?filter="+url.QueryEscape("Name == "+strconv.Quote(c.Node)), nil, &nodes)
	for _, node := range nodes {
		if node.NodePool == c.Pool {
			index = max(index, node.CreateIndex)
		}
	}
	return index, err
}

type introTracker struct {
	o *Operator
	t *ticket.Ticket
}

// State implements [operator.Tracker].
func (k introTracker) State(ctx context.Context) (operator.State, error) {
	jwt := k.t.Secret.Reveal()
	if err := k.o.owns(ctx, ticket.ReadNomadClaims(jwt).KeyID); err != nil {
		return "", err
	}
	now := k.o.conn.API.Now()
	var extra ticket.NomadClientExtra
	_ = json.Unmarshal(k.t.Extra, &extra) // then no node is known to be new
	switch last, err := k.o.lastRegistered(ctx, ticket.ReadNomadClaims(jwt)); {
	case err != nil:
		return "", err
	case extra.After != nil && last > *extra.After:
		return operator.Joined, nil
	case now.Before(k.t.Expires):
		return operator.Pending, nil
	}
	return operator.Expired, nil
}

// Cancel implements [operator.Tracker]. A signature cannot be taken back.
func (k introTracker) Cancel(ctx context.Context) (operator.State, error) { return k.State(ctx) }
