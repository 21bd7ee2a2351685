package operator

import "errors"

// ErrForeign means that a server's silence about a ticket says nothing, since the ticket may be another's.
var ErrForeign = errors.New("the ticket is not known to be for this cluster")
