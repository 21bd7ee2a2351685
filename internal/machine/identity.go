// Package machine answers questions about the machine that tokenjoin runs on.
package machine

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// Identity tells a machine from its copies. It maps each kind of id that could be read to a digest of it.
type Identity map[string]string

// Identify reads the ids that the machine keeps by itself.
func Identify(fs *disk.FS) Identity {
	id := Identity{}
	for kind, path := range map[string]string{
		"machine-id": "/etc/machine-id",
		"dmi-uuid":   "/sys/class/dmi/id/product_uuid",
	} {
		if data, err := fs.Read(path, 4096); err == nil {
			id.Add(kind, string(data))
		}
	}
	return id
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
