package lxd

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/canonical/lxd/shared/api"
)

// entry is the note of one join. Nothing is cancelled or revoked that no entry names. It holds no secret, and
// its JSON form is stored on users' servers.
type entry struct {
	Name string `json:"name"`
	// Generation grows whenever the name gets a new token. Whoever creates its alias may mint that token.
	Generation int `json:"generation"`
	// ID tells an entry from a later one of the same alias, since generations start again once a name has none.
	ID string `json:"id"`

	rights
	// Inherited is set when the restriction came from an earlier entry, and not from the request.
	Inherited bool `json:"inherited,omitempty"`
	// Edited is what an administrator has made of the certificate's rights since.
	Edited *rights `json:"edited,omitempty"`

	Join      string   `json:"join,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	Home      *home    `json:"instance,omitempty"`

	Minted  time.Time `json:"minted"`
	Expires time.Time `json:"expires"`
	// Member and PID are the daemon that holds the token, in memory only.
	Member string `json:"member,omitempty"`
	PID    int    `json:"pid"`

	// Operation and Digest are empty until the token exists. Earlier has the digests of those that it replaces.
	Operation string   `json:"operation,omitempty"`
	Digest    string   `json:"digest,omitempty"`
	Earlier   []string `json:"earlier,omitempty"`
	// Fingerprint is the client's certificate as last seen, or nobody.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// nobody marks an entry whose token is dead and has no client. One that takes the name later is not ours.
const nobody = "none"

// home is the instance that a token was made for.
type home struct {
	Place
	UUID    string    `json:"uuid,omitempty"`
	Created time.Time `json:"created"`
}

// is recognises the instance after a rename or a move, and tells it from a later one of the same name. One on a
// cluster member that is down is listed by its name alone.
func (h *home) is(inst *api.Instance) bool {
	if inst.CreatedAt.IsZero() {
		return inst.Project == h.Project && inst.Name == h.Instance
	}
	return h.UUID != "" && h.UUID == inst.Config["volatile.uuid"] || h.Created.Equal(inst.CreatedAt)
}

// entryPrefix hides the name, which may hold what an alias may not.
func entryPrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%x-", entryAlias, sum[:10])
}

func (e *entry) alias() string { return entryPrefix(e.Name) + strconv.Itoa(e.Generation) }

// description is the entry as it is stored.
func (e *entry) description() string {
	data, _ := json.Marshal(e) // cannot fail for these types
	return string(data)
}

// decodeEntry returns nil for an alias that is no entry.
func decodeEntry(alias, description string) *entry {
	e := new(entry)
	if json.Unmarshal([]byte(description), e) != nil || e.alias() != alias {
		return nil
	}
	return e
}
