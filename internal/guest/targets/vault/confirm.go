package vault

import (
	"context"
	"net/http"
	"time"
)

// confirm renews a token that has just been unwrapped, for the time that it has left anyway. Vault forgets a ticket
// that is spent just as it does one that expires, and this renewal is how `tokenjoin list` tells them apart.
func (c *credential) confirm(ctx context.Context) {
	m := c.member
	left := int(m.Expires.Sub(c.now()) / time.Second)
	unwrapped := m.Mode == modeToken && m.Untried && c.job.Entry.Token != ""
	if !unwrapped || m.Counted || m.Accessor == "" || left <= 0 {
		return
	}
	// A token that may not be renewed is as good for the machine, and what follows finds any other fault.
	_, _ = c.as(m.Token).Call(ctx, http.MethodPost, "auth/token/renew-self", map[string]int{"increment": left})
}
