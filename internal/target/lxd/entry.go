package lxd

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/canonical/lxd/shared/api"
)

// entry is the note of one join. Nothing is cancelled or revoked that no entry names. It holds no secret, and
// its JSON form is stored on users' servers.
type entry struct {
	Name string `json:"name"`
	// Generation grows whenever the name gets a new token. Whoever creates its profile may mint that token.
	Generation int `json:"generation"`
	// ID tells an entry from a later one in its profile, since generations start again once a name has none.
	ID string `json:"id"`

	Restricted bool     `json:"restricted,omitempty"`
	Projects   []string `json:"projects,omitempty"`
	Addresses  []string `json:"addresses,omitempty"`
	Home       *home    `json:"instance,omitempty"`

	Minted  time.Time `json:"minted"`
	Expires time.Time `json:"expires"`
	// Member and PID are the daemon that holds the token, in memory only.
	Member string `json:"member,omitempty"`
	PID    int    `json:"pid"`

	// Operation and Digest are empty until the token exists. Earlier has the digests of those that it replaces.
	Operation string   `json:"operation,omitempty"`
	Digest    string   `json:"digest,omitempty"`
	Earlier   []string `json:"earlier,omitempty"`
	// Pin is the pinOf the client's certificate as last seen, or nobody. It ends the profile's name, since a
	// rename is the one change for which the server does not load every profile.
	Pin string `json:"-"`
}

// nobody marks an entry whose token is dead and has no client. One that takes the name later is not ours.
const nobody = "none"

// pinOf keeps 128 bits of a fingerprint, since newer servers allow a name only 64 characters.
func pinOf(fingerprint string) string { return fmt.Sprintf("%.32s", fingerprint) }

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

// entryPrefix hides the name, which may hold what a profile's may not.
func entryPrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("join-%x-", sum[:10])
}

func (e *entry) profile() string {
	name := entryPrefix(e.Name) + strconv.Itoa(e.Generation)
	if e.Pin != "" {
		name += "-" + e.Pin
	}
	return name
}

// outline returns what a profile's name tells of a client's entry, or nil if it is not one of that client's.
func outline(name, profile string) *entry {
	rest, ok := strings.CutPrefix(profile, entryPrefix(name))
	if !ok {
		return nil
	}
	number, pin, _ := strings.Cut(rest, "-")
	generation, _ := strconv.Atoi(number)
	e := &entry{Name: name, Generation: generation, Pin: pin}
	if generation < 1 || e.profile() != profile || pin != nobody && strings.Trim(pin, "0123456789abcdef") != "" {
		return nil
	}
	return e
}

// compareEntries orders by name, and then oldest first. A pin frees its generation's profile for a slow mint to
// create again, and that one counts as older.
func compareEntries(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.Pin, b.Pin))
}

// content is all in the description. To read one profile's config, LXD 5.0 loads that of every profile.
func (e *entry) content() api.ProfilePut {
	data, _ := json.Marshal(e) // cannot fail for these types
	return api.ProfilePut{Description: string(data)}
}

// decodeEntry returns nil for a profile that tokenjoin did not write.
func decodeEntry(profile api.Profile) *entry {
	e := new(entry)
	if json.Unmarshal([]byte(profile.Description), e) != nil {
		return nil
	}
	named := outline(e.Name, profile.Name)
	if named == nil || named.Generation != e.Generation {
		return nil
	}
	e.Pin = named.Pin
	return e
}
