package nomad

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/nomadvar"
)

// Sweep reports on every one-time ticket, and unless dryRun removes what is left of those that are spent or
// expired. An introduction leaves nothing in the cluster.
func (o *Operator) Sweep(ctx context.Context, dryRun bool) ([]operator.Join, error) {
	// The variables come first, so that each one's token is in the second list unless its mint is still at work.
	var variables []nomadvar.Variable
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/vars?namespace="+nomadvar.Namespace+"&prefix="+nomadvar.Prefix, nil, &variables); gone(err) != nil {
		return nil, err
	}
	linked, err := o.linked(ctx)
	if err != nil {
		return nil, err
	}
	now := o.conn.API.Now()
	slices.SortFunc(variables, func(a, b nomadvar.Variable) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	var joins []operator.Join
	for _, v := range variables {
		id := nomadvar.ID(strings.TrimPrefix(v.Path, nomadvar.Prefix))
		if !id.Valid() {
			continue
		}
		r, err := o.record(ctx, id)
		if err != nil {
			return joins, err
		} else if r == nil || r.Items.State == "" && len(linked[id]) == 0 {
			continue
		}
		r.tokens = linked[id]
		j := operator.Join{Kind: kind, Name: r.name(), State: r.stateAt(now)}
		switch j.State {
		case operator.Joined:
			j.Action = "remove the receipt and its policy"
		case operator.Expired:
			j.Expires, j.Action = r.Items.Expires, "remove the ACL token, the receipt and its policy"
		default:
			j.Expires = r.Items.Expires
		}
		if j.Action != "" && !dryRun {
			if err := o.end(ctx, r); errors.Is(err, hashi.ErrConflict) {
				j.Action = "none: it changed during the sweep"
			} else if err != nil {
				return joins, err
			}
		}
		joins = append(joins, j)
	}
	return joins, nil
}

// linked finds the tokens of all tickets. It fails without rights, where a list of variables only comes back empty.
func (o *Operator) linked(ctx context.Context) (map[nomadvar.ID][]hashi.NomadToken, error) {
	var tokens []hashi.NomadToken
	err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/tokens", nil, &tokens)
	linked := map[nomadvar.ID][]hashi.NomadToken{}
	for _, token := range tokens {
		for _, policy := range token.Policies {
			if id, ok := strings.CutPrefix(policy, nomadvar.PolicyPrefix); ok && strings.HasPrefix(token.Name, namePrefix) {
				linked[nomadvar.ID(id)] = append(linked[nomadvar.ID(id)], token)
			}
		}
	}
	return linked, err
}

func (r *record) name() string {
	if len(r.tokens) > 0 {
		return strings.TrimPrefix(r.tokens[0].Name, namePrefix)
	}
	if r.state() == operator.Joined {
		return string(r.id) // the machine has written over the name
	}
	return r.Items.Name
}
