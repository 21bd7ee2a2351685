package operator

import (
	"errors"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrForeign means that a server's silence about a ticket says nothing, since the ticket may be another's.
var ErrForeign = errors.New("the ticket is not known to be for this cluster")

// Foreign is a [Tracker]'s answer for such a ticket. variable is the one that named the server.
func Foreign(address, variable string) error {
	return fault.New(fault.Usage, "%s: %w", address, ErrForeign).Next("point %s at the cluster that it was minted for", variable)
}
