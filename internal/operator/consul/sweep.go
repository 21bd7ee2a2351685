package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/operator/records"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// Sweep reports on every ticket, and unless dryRun removes what is left of those that are spent or expired.
func (o *Operator) Sweep(ctx context.Context, dryRun bool) ([]operator.Join, error) {
	// Consul leaves out of a list of keys, in silence, what the token may not read. It does refuse to list tokens,
	// and to read a single key.
	var tokens []hashi.ConsulToken
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/tokens", nil, &tokens); err != nil {
		return nil, err
	}
	for _, key := range []string{recordsPrefix, consulkv.Prefix} {
		if _, err := o.entry(ctx, key); err != nil {
			return nil, err
		}
	}
	found, err := o.listRecords(ctx, "")
	if err != nil {
		return nil, err
	}
	now := o.conn.API.Now()
	var listed []records.Listed
	for _, r := range found {
		listed = append(listed, records.Listed{Name: r.Node, Read: o.confirm(r, now)})
	}
	for _, node := range unlistedNodes(found, tokens) {
		listed = append(listed, records.Listed{Name: node, Read: func(ctx context.Context) (records.Record, error) {
			_, err := o.entry(ctx, recordsPrefix+node+"/") // this fails if its record was kept out of the list
			return records.Record{}, err
		}})
	}
	for _, token := range lostLogins(tokens) {
		r := records.Record{Name: token.AccessorID, State: operator.Orphaned, End: records.Step{
			What: "delete a login's token, whose reply was lost",
			Do:   func(ctx context.Context) error { return deleteToken(ctx, o.conn, token.AccessorID) },
		}}
		if len(token.NodeIdentities) > 0 {
			r.Name = token.NodeIdentities[0].NodeName
		}
		listed = append(listed, records.Listed{Read: func(context.Context) (records.Record, error) { return r, nil }})
	}
	return records.Sweep(ctx, kind, listed, dryRun)
}

// confirm reads a listed record again if it has only just come to look joined. A list would look the same after a
// cancel in between, or without the right to read entries, and a join costs the node's older token its life.
func (o *Operator) confirm(r *record, now time.Time) records.Read {
	return func(ctx context.Context) (records.Record, error) {
		if r.State != "" || r.state() != operator.Joined {
			return o.describe(r, now), nil
		}
		again, err := o.record(ctx, r.Node, r.ID)
		return o.describe(again, now), err
	}
}

// unlistedNodes names the nodes that have an agent token which none of the records names.
func unlistedNodes(found []*record, tokens []hashi.ConsulToken) (nodes []string) {
	named := map[string]bool{}
	for _, r := range found {
		named[r.Agent] = true
	}
	for _, token := range tokens {
		if node, ours := strings.CutPrefix(token.Description, agentDescription); ours && !named[token.AccessorID] {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// lostLogins picks the tokens of logins that the same machine made again. It holds only its last one.
func lostLogins(tokens []hashi.ConsulToken) []hashi.ConsulToken {
	type login struct {
		method, claim string
	}
	read := func(token hashi.ConsulToken) (login, int) {
		var meta map[string]string
		_, text, _ := strings.Cut(token.Description, ": ")
		if token.AuthMethod == "" || json.Unmarshal([]byte(text), &meta) != nil || meta[consulkv.LoginClaimKey] == "" {
			return login{}, 0
		}
		attempt, _ := strconv.Atoi(meta[consulkv.LoginAttemptKey])
		return login{token.AuthMethod, meta[consulkv.LoginClaimKey]}, attempt
	}
	last := map[login]int{}
	for _, token := range tokens {
		who, attempt := read(token)
		last[who] = max(last[who], attempt)
	}
	var lost []hashi.ConsulToken
	for _, token := range tokens {
		if who, attempt := read(token); attempt > 0 && attempt < last[who] {
			lost = append(lost, token)
		}
	}
	return lost
}
