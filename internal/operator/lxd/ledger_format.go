package lxd

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
)

// aliasPrefix hides the name, which may hold what an alias may not.
func aliasPrefix(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s%x-", recordAlias, sum[:10])
}

func (r *record) alias() string { return aliasPrefix(r.Name) + strconv.Itoa(r.Generation) }

// description is the record as it is stored.
func (r *record) description() string {
	data, _ := json.Marshal(r) // cannot fail for these types
	return string(data)
}

// decodeRecord returns nil for an alias that is no record.
func decodeRecord(alias, description string) *record {
	r := new(record)
	if json.Unmarshal([]byte(description), r) != nil || r.alias() != alias {
		return nil
	}
	return r
}
