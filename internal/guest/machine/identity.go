// Package machine answers questions about the machine that tokenjoin runs on.
package machine

import (
	"errors"
	"maps"
	"strings"
	"syscall"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Identity tells a machine from its copies. It maps each kind of id that could be read to a digest of it.
type Identity map[string]string

// Identify reads the ids that the machine keeps by itself. It fails on a bad disk, where a copy would
// otherwise pass for the original.
func Identify(fs *disk.FS) (Identity, error) {
	id := Identity{}
	if data, err := fs.Read("/etc/machine-id", 4096); err == nil {
		id.Add("machine-id", string(data))
	} else if errors.Is(err, syscall.EIO) {
		return nil, err
	}
	if data, err := fs.Read("/sys/class/dmi/id/product_uuid", 4096); err == nil {
		id.Add("dmi-uuid", string(data))
	}
	return id, nil
}

// Add records one id, unless it is blank.
func (id Identity) Add(kind, value string) {
	if value = strings.TrimSpace(value); value != "" && value != "uninitialized" {
		id[kind] = secret.New(value).Digest()
	}
}

// hardware opens the kind of an id that only this machine has, whatever else about it changes.
const hardware = "hardware:"

// changeable is the kind of id that LXD and Incus renew when an instance is renamed, or its network devices or its
// user-data change, just as they do for a copy.
const changeable = "lxd"

// AddHardware records ids that a change of the machine keeps and a copy does not, such as generated MAC addresses.
func (id Identity) AddHardware(values []string) {
	for _, value := range values {
		id.Add(hardware+secret.New(value).Digest()[:12], value)
	}
}

// Match is whether two identities are of one machine.
type Match int

// The matches.
const (
	Same   Match = iota
	Unsure       // the machine has changed, or it is a copy
	Copy
)

// Compare tells whether this is the machine that recorded other. An id that only one has proves nothing.
func (id Identity) Compare(other Identity) Match {
	var changed, sameHardware bool
	for kind, value := range id {
		switch theirs, ok := other[kind]; {
		case !ok:
		case theirs == value:
			sameHardware = sameHardware || strings.HasPrefix(kind, hardware)
		case kind == changeable:
			changed = true
		default:
			return Copy
		}
	}
	if changed && !sameHardware {
		return Unsure
	}
	return Same
}

// Updated returns the identity with the ids that the same machine has now.
func (id Identity) Updated(now Identity) Identity {
	updated := Identity{}
	for kind, value := range id {
		if !strings.HasPrefix(kind, hardware) || now[changeable] == "" {
			updated[kind] = value
		}
	}
	maps.Copy(updated, now)
	return updated
}

// Lacks reports whether [Identity.Updated] would change it.
func (id Identity) Lacks(now Identity) bool { return !maps.Equal(id, id.Updated(now)) }
