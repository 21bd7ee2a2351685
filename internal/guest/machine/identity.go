// Package machine answers questions about the machine that tokenjoin runs on.
package machine

import (
	"errors"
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

// Differs reports whether the two belong to different machines. An id that only one has proves nothing.
func (id Identity) Differs(other Identity) bool {
	for kind, value := range id {
		if theirs, ok := other[kind]; ok && theirs != value {
			return true
		}
	}
	return false
}
