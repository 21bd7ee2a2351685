package consul

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/operator"
	"github.com/tokenjoin/tokenjoin/internal/ticket/store/consulkv"
)

// Sweep reports on every ticket, and unless dryRun removes what is left of those that are spent or expired.
func (o *Operator) Sweep(ctx context.Context, dryRun bool) ([]operator.Join, error) {
	// This comes first because it fails without rights, where a list of keys would only come back empty.
	var tokens []hashi.ConsulToken
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/acl/tokens", nil, &tokens); err != nil {
		return nil, err
	}
	records, err := o.records(ctx, "")
	if err == nil {
		err = o.checkSight(ctx, records, tokens)
	}
	if err == nil {
		records, err = o.confirm(ctx, records)
	}
	if err != nil {
		return nil, err
	}
	now := o.conn.API.Now()
	lastJoined := map[string]uint64{}
	for _, r := range records {
		if r.state() == operator.Joined {
			lastJoined[r.Node] = r.created
		}
	}
	var joins []operator.Join
	for _, r := range records {
		j := operator.Join{Kind: kind, Name: r.Node, State: r.state(), Expires: r.Expires}
		act, over := o.end, !now.Before(r.Expires)
		switch {
		case j.State == operator.Expired, j.State == operator.Pending && over:
			j.State, j.Action = operator.Expired, "remove the entry, the policy and the agent token"
		case j.State != operator.Pending && r.created < lastJoined[r.Node]:
			j.State, j.Action, act = operator.Orphaned, "delete the agent token, since the node has joined again", o.discard
		case r.State == "" && (j.State == operator.Joined || over):
			j.Action = "remove the ticket"
		}
		if j.Action != "" && !dryRun {
			if err := act(ctx, r); errors.Is(err, hashi.ErrConflict) {
				j.Action = "none: it changed during the sweep"
			} else if err != nil {
				return joins, err
			}
		}
		joins = append(joins, j)
	}
	for _, token := range lostLogins(tokens) {
		if !dryRun {
			if err := o.deleteToken(ctx, token.AccessorID); err != nil {
				return joins, err
			}
		}
		j := operator.Join{Kind: kind, Name: token.AccessorID, State: operator.Orphaned, Action: "delete a login's token, whose reply was lost"}
		if len(token.NodeIdentities) > 0 {
			j.Name = token.NodeIdentities[0].NodeName
		}
		joins = append(joins, j)
	}
	return joins, nil
}

// checkSight fails if Consul has kept records out of the list. It does that in silence, but refuses to read a single
// key. So this reads at the top of the records, and for each agent token that no listed record names.
func (o *Operator) checkSight(ctx context.Context, listed []*record, tokens []hashi.ConsulToken) error {
	seen := map[string]bool{}
	for _, r := range listed {
		seen[r.Agent] = true
	}
	keys := []string{recordsPrefix, consulkv.Prefix}
	for _, token := range tokens {
		if node, ours := strings.CutPrefix(token.Description, agentDescription); ours && !seen[token.AccessorID] {
			keys = append(keys, recordsPrefix+node+"/")
		}
	}
	for _, key := range keys {
		if _, err := o.entry(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// confirm reads again each record that has only just come to look joined. A list would look the same after a
// cancel in between, or without the right to read entries, and a join costs the node's older token its life.
func (o *Operator) confirm(ctx context.Context, listed []*record) (records []*record, err error) {
	for _, r := range listed {
		if r.State == "" && r.state() == operator.Joined {
			if r, err = o.record(ctx, r.Node, r.ID); err != nil {
				return nil, err
			}
		}
		if r != nil {
			records = append(records, r)
		}
	}
	return records, nil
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
