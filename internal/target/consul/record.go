package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// record is the operator's note of one ticket, in a key that the ticket cannot reach. Nothing is ever deleted
// that no record names. Its JSON form is stored in users' clusters.
type record struct {
	ID   ticketID `json:"id"`
	Node string   `json:"node"`
	// Agent and Ticket are the accessors of the two tokens.
	Agent   string    `json:"agent"`
	Ticket  string    `json:"ticket"`
	Expires time.Time `json:"expires"`
	// State is empty until the ticket has been ended.
	State operator.State `json:"state,omitempty"`

	created, modified uint64
	// sealed is the entry's index, or 0 once it is gone.
	sealed  uint64
	claimed bool
}

func (r *record) key() string { return recordsPrefix + r.Node + "/" + string(r.ID) }

func (r *record) step(verb string, index uint64) kv {
	value, _ := json.Marshal(r) // cannot fail for these types
	return kv{Verb: verb, Key: r.key(), Value: value, Index: index}
}

// state goes by the entry's index, which the holder of a ticket cannot forge. Putting the entry back after
// a join therefore cannot get the agent's token revoked.
func (r *record) state() operator.State {
	switch {
	case r.State != "":
		return r.State
	case r.sealed != r.created:
		return operator.Joined
	case r.claimed:
		return operator.Claimed
	}
	return operator.Pending
}

// records lists a node's tickets, or with "" those of all nodes, oldest first.
func (o *Operator) records(ctx context.Context, node string) ([]*record, error) {
	prefix := recordsPrefix
	if node != "" {
		prefix += node + "/"
	}
	entries, err := o.list(ctx, prefix)
	if err != nil {
		return nil, err
	}
	var records []*record
	var open []string
	for _, e := range entries {
		r := &record{created: e.CreateIndex, modified: e.ModifyIndex}
		if json.Unmarshal(e.Value, r) == nil && r.key() == e.Key && r.ID != "" && r.Agent != "" && r.Ticket != "" {
			if records = append(records, r); r.State == "" {
				open = append(open, r.ID.folder())
			}
		}
	}
	if node == "" && len(open) > 1 {
		open = []string{ticketsPrefix}
	}
	indexes := map[string]uint64{}
	for _, folder := range open {
		if entries, err = o.list(ctx, folder); err != nil {
			return nil, err
		}
		for _, e := range entries {
			indexes[e.Key] = e.ModifyIndex
		}
	}
	for _, r := range records {
		r.sealed, r.claimed = indexes[r.ID.sealed()], indexes[r.ID.claim()] != 0
	}
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.created, b.created) })
	return records, nil
}

// end makes a ticket useless and removes what only it needed. The agent's token goes too if nobody has claimed
// it. It fails with errRolledBack if a machine or another operator has acted since the record was read.
func (o *Operator) end(ctx context.Context, r *record) error {
	if r.state() == operator.Pending {
		r.State = operator.Expired
		if err := o.txn(ctx,
			r.step("cas", r.modified),
			kv{Verb: "check-not-exists", Key: r.ID.claim()},
			kv{Verb: "check-index", Key: r.ID.sealed(), Index: r.sealed},
			kv{Verb: "delete", Key: r.ID.sealed()},
		); err != nil {
			return err
		}
	}
	if r.State == operator.Expired {
		return o.discard(ctx, r)
	}
	if err := o.dropTicket(ctx, r); err != nil {
		return err
	}
	r.State = r.state()
	return o.txn(ctx, r.step("cas", r.modified), kv{Verb: "delete-tree", Key: r.ID.folder()})
}

func (o *Operator) dropTicket(ctx context.Context, r *record) error {
	if err := o.deleteToken(ctx, r.Ticket); err != nil {
		return err
	}
	return o.deletePolicy(ctx, r.ID.policy())
}

// discard removes all that a record names, the agent's token included, and then the record.
func (o *Operator) discard(ctx context.Context, r *record) error {
	if err := o.dropTicket(ctx, r); err != nil {
		return err
	}
	if err := o.deleteToken(ctx, r.Agent); err != nil {
		return err
	}
	return o.txn(ctx, kv{Verb: "delete-tree", Key: r.ID.folder()}, kv{Verb: "delete", Key: r.key()})
}
