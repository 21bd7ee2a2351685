package lab

import (
	"net/http"
	"slices"
	"strings"
)

// electing reports whether a reply of Consul or Nomad says only that the cluster is between leaders.
func electing(status int, body string) bool {
	signs := []string{
		"No cluster leader", "leadership lost", "not the leader", "connection refused", "failed to get conn", "EOF",
	}
	return status == http.StatusInternalServerError &&
		slices.ContainsFunc(signs, func(text string) bool { return strings.Contains(body, text) })
}
