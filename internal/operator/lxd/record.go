package lxd

import (
	"slices"
	"time"

	"github.com/canonical/lxd/shared/api"
)

// record describes one join. tokenjoin cancels and revokes only what a record names. It holds no secret, and
// its JSON form is stored on users' servers.
type record struct {
	Name string `json:"name"`
	// Generation grows whenever the name gets a new token. Whoever creates its alias may mint that token.
	Generation int `json:"generation"`
	// ID tells a record from a later one of the same alias, since generations start again once a name has none.
	ID string `json:"id"`

	rights
	// Inherited is set when the restriction came from an earlier record, and not from the request.
	Inherited bool `json:"inherited,omitempty"`
	// Edited is what an administrator has made of the certificate's rights since.
	Edited *rights `json:"edited,omitempty"`

	Join      string   `json:"join,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	Owner     *owner   `json:"instance,omitempty"`

	Minted  time.Time `json:"minted"`
	Expires time.Time `json:"expires"`
	// Member and PID are the daemon that holds the token, in memory only.
	Member string `json:"member,omitempty"`
	PID    int    `json:"pid"`

	// Operation and Digest are empty until the token exists. Earlier has the digests of those that it replaces.
	Operation string   `json:"operation,omitempty"`
	Digest    string   `json:"digest,omitempty"`
	Earlier   []string `json:"earlier,omitempty"`
	// Fingerprint is the client's certificate as last seen, or noClient.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// noClient marks a record whose token is dead and has no client. One that takes the name later is not ours.
const noClient = "none"

// owner is the instance that a token was made for.
type owner struct {
	Place
	UUID    string    `json:"uuid,omitempty"`
	Created time.Time `json:"created"`
}

// is recognises the instance after a rename or a move, and tells it from a later one of the same name. One on a
// cluster member that is down is listed by its name alone.
func (w *owner) is(inst *api.Instance) bool {
	if inst.CreatedAt.IsZero() {
		return inst.Project == w.Project && inst.Name == w.Instance
	}
	return w.UUID != "" && w.UUID == inst.Config["volatile.uuid"] || w.Created.Equal(inst.CreatedAt)
}

// among returns nil if the instance is not listed.
func (w *owner) among(instances []api.Instance) *api.Instance {
	for i := range instances {
		if w.is(&instances[i]) {
			return &instances[i]
		}
	}
	return nil
}

// minted reports whether a token is one of the record's.
func (r *record) minted(token string) bool {
	digest := secretDigest(token)
	return digest != "" && (digest == r.Digest || slices.Contains(r.Earlier, digest))
}
