package lxd

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
)

// recordPrefix starts the name of each record.
const recordPrefix = "join-"

// entryPrefix hides the name, which may hold what a profile's may not.
func entryPrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%x-", recordPrefix, sum[:10])
}

// entry is the name under which the record is stored.
func (r *record) entry() string { return entryPrefix(r.Name) + strconv.Itoa(r.Generation) }

// description is the record as it is stored. It is not in the profile's config, since LXD 5.0 reads the config of
// every profile for each one that it lists.
func (r *record) description() string {
	data, _ := json.Marshal(r) // cannot fail for these types
	return string(data)
}

// decodeRecord returns nil for an entry that is no record.
func decodeRecord(entry, description string) *record {
	r := new(record)
	if json.Unmarshal([]byte(description), r) != nil || r.entry() != entry {
		return nil
	}
	return r
}
