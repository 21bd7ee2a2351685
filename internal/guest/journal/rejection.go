package journal

import (
	"errors"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
)

// ErrRejected means that a credential did not work when its server was last asked.
var ErrRejected = errors.New("the credentials have not worked")

// Rejection is a server's word that a grant does not work.
type Rejection struct {
	// Since is when that was first heard, by this machine's clock.
	Since  time.Time `json:"since"`
	Reason string    `json:"reason"`
	Hint   string    `json:"hint,omitempty"`
	// RenewalRefused is when the server last refused to give another in its place.
	RenewalRefused time.Time `json:"renewal_refused,omitzero"`
}

// Reject records a server's refusal of the entry's grant. Of several in a row, the first is kept.
func (e *Entry) Reject(refusal error) {
	if e.Rejection == nil {
		e.Rejection = &Rejection{
			Since: time.Now().UTC().Truncate(time.Second), Reason: refusal.Error(), Hint: fault.Of(refusal).Hint,
		}
	}
}

// Err is the failure of a command that finds the rejection, which may be nil.
func (r *Rejection) Err() error {
	if r == nil {
		return nil
	}
	return fault.New(fault.Refused, "%w since %s: %s", ErrRejected, r.Since.Format(time.RFC3339), r.Reason).
		Next("%s", r.Hint)
}
