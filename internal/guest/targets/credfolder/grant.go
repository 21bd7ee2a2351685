package credfolder

import (
	"encoding/json"
	"maps"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
)

// Decode reads a target's own part of a grant, which names its folder as "dir". server and token are what
// an error calls the two.
func Decode[M any](grant *journal.Grant, server, token string) (*M, error) {
	var placed struct {
		Dir string `json:"dir"`
	}
	m := new(M)
	if json.Unmarshal(grant.Data, m) != nil || json.Unmarshal(grant.Data, &placed) != nil || placed.Dir == "" {
		return nil, fault.New(fault.Local, "the journal's %s record %w", server, journal.ErrDamaged).
			Next("move it away and join with a fresh %s", token)
	}
	return m, nil
}

// Details adds the folder to what a grant shows, and drops what is empty.
func Details(dir string, details map[string]string) map[string]string {
	details["out"] = dir
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return details
}

// InUse returns the folder in which a job's join has written its files before, if any.
func InUse(job target.Job) string {
	if job.Current != nil {
		return job.Current.Grant.Details["out"]
	}
	for _, other := range job.Others {
		if other.Join == job.Settings.Name && other.Grant != nil {
			return other.Grant.Details["out"]
		}
	}
	return ""
}
