package consul

import (
	"encoding/json"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
)

// sighting is a sweep's note that a token's machine has had an agent, and of when that went. Consul keeps no such time,
// and forgets the agent. It lies beside the node's records, and its JSON form is stored in users' clusters.
type sighting struct {
	Node     string `json:"node"`
	Accessor string `json:"accessor"`
	Method   string `json:"method"`
	// Expires is the token's.
	Expires time.Time `json:"expires,omitzero"`
	// Gone is the server's time when a sweep first found the agent gone, and Absence what Consul showed of it then.
	Gone    time.Time `json:"gone,omitzero"`
	Absence string    `json:"absence,omitempty"`

	modified uint64
}

func sightingKey(node, accessor string) string { return recordsPrefix + node + "/seen-" + accessor }

// decodeSighting returns nil for an entry that a sweep did not write.
func decodeSighting(e hashi.KV) *sighting {
	s := &sighting{modified: e.ModifyIndex}
	if json.Unmarshal(e.Value, s) != nil || s.key() != e.Key || s.Node == "" || s.Accessor == "" {
		return nil
	}
	return s
}

func (s sighting) key() string { return sightingKey(s.Node, s.Accessor) }

func (s sighting) step(verb string) hashi.KV {
	value, _ := json.Marshal(s) // cannot fail for these types
	return hashi.KV{Verb: verb, Key: s.key(), Value: value, Index: s.modified}
}
