package nomad

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/nomadvar"
)

// Sweep reports on every one-time ticket, and unless dryRun removes what is left of those that are spent or
// expired. An introduction leaves nothing in the cluster.
func (o *Operator) Sweep(ctx context.Context, dryRun bool) ([]operator.Join, error) {
	// The variables come first, so that each one's token is in the second list unless its mint is still at work.
	var variables []nomadvar.Variable
	const path = "/v1/vars?namespace=" + nomadvar.Namespace + "&prefix=" + nomadvar.Prefix
	if err := o.conn.Do(ctx, http.MethodGet, path, nil, &variables); gone(err) != nil {
		return nil, err
	}
	linked, err := o.linked(ctx)
	if err != nil {
		return nil, err
	}
	now := o.conn.API.Now()
	slices.SortFunc(variables, func(a, b nomadvar.Variable) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	var listed []records.Listed
	for _, v := range variables {
		id := nomadvar.ID(strings.TrimPrefix(v.Path, nomadvar.Prefix))
		if !id.Valid() {
			continue
		}
		read := func(ctx context.Context) (records.Record, error) {
			r, err := o.record(ctx, id)
			if r == nil || r.Items.State == "" && len(linked[id]) == 0 {
				return records.Record{}, err
			}
			r.tokens = linked[id]
			return o.describe(r, now)
		}
		unread := record{id: id, tokens: linked[id]}
		listed = append(listed, records.Listed{Name: unread.name(), Read: read})
	}
	return records.Sweep(ctx, kind, listed, dryRun)
}

// linked finds the tokens of all tickets. It fails without rights, where a list of variables only comes back empty.
func (o *Operator) linked(ctx context.Context) (map[nomadvar.ID][]hashi.NomadToken, error) {
	var tokens []hashi.NomadToken
	err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/tokens", nil, &tokens)
	linked := map[nomadvar.ID][]hashi.NomadToken{}
	for _, token := range tokens {
		for _, policy := range token.Policies {
			id, ok := strings.CutPrefix(policy, nomadvar.PolicyPrefix)
			if ok && strings.HasPrefix(token.Name, namePrefix) {
				linked[nomadvar.ID(id)] = append(linked[nomadvar.ID(id)], token)
			}
		}
	}
	return linked, err
}
