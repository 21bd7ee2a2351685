//go:build lab

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func (k ConsulTicket) Revoke(t *testing.T) {
	for _, token := range k.cluster.Tokens(t, func(token lab.ConsulToken) bool {
		return len(token.NodeIdentities) > 0 && token.NodeIdentities[0].NodeName == k.Node ||
			len(token.Policies) > 0 && strings.Contains(token.Policies[0].Name, k.ID)
	}) {
		k.cluster.Call(t, http.MethodDelete, "/v1/acl/token/"+token.AccessorID, nil, nil)
	}
}

// Revoke does nothing: no question that the tests put to Vault slows down with the number of its tokens.
func (VaultTicket) Revoke(*testing.T) {}
