package target

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
)

// ProbeLimit is how long a new address gets to answer before the next is tried.
const ProbeLimit = 10 * time.Second

// Directions is what a run has been told of where a join's server is, by where each part came from.
type Directions struct {
	// Addresses and Fingerprint are this run's flags. Shared says that the run is about several joins, so that they
	// may be meant for another.
	Addresses   []string
	Fingerprint string
	Shared      bool
	// Configured are the config's addresses, unless Unread says that the settings are the journal's.
	Configured []string
	Unread     bool
	// Recorded are the addresses in the journal's settings when the run began.
	Recorded []string

	// Self is this machine, if it is an instance of LXD or Incus.
	Self *source.Instance
	// TokenKey is the instance key for the join's token, and Announced the text that the host has put beside it.
	TokenKey, Announced string
}

// Own is the user's own addresses, as a credential has followed them. A grant keeps it, which is how a later run
// tells a change from a flag that it was not given again.
type Own struct {
	// Addresses are those of the flags, and then those of the config.
	Addresses []string `json:"addresses,omitempty"`
	// Configured is what the config said at the time.
	Configured []string `json:"configured,omitempty"`
	// Awaited are those of a flag, at which the server has not answered yet.
	Awaited []string `json:"awaited,omitempty"`
}

// Own returns what a new grant is to keep.
func (j Job) Own() *Own {
	return &Own{Addresses: j.Settings.Addresses, Configured: j.Directions.Configured}
}

// Move is a change of the user's own addresses.
type Move struct {
	// To lists where the server is to be found, in order. It is empty if nothing has changed.
	To []string
	// Done is for the grant to keep once the server has answered at one of them, and Postponed until then.
	Done, Postponed *Own
	// Asked is set when the user is to hear of a failure by the exit code. A flag from an earlier run, which may have
	// been a slip, fails no boot.
	Asked bool
}

// Move compares the directions with what a grant has kept, which is nil in one from an earlier release.
func (d Directions) Move(kept *Own) Move {
	if kept == nil {
		kept = &Own{Addresses: d.Recorded}
		kept.Configured = slices.DeleteFunc(slices.Clone(d.Recorded), func(address string) bool {
			return !slices.Contains(d.Configured, address)
		})
	}
	done, postponed := &Own{Addresses: kept.Addresses, Configured: kept.Configured}, *kept
	m := Move{To: kept.Awaited, Done: done, Postponed: &postponed}
	if !d.Unread && !slices.Equal(d.Configured, kept.Configured) {
		if done.Addresses, done.Configured = d.Configured, d.Configured; len(d.Configured) > 0 &&
			!slices.Equal(ahead(d.Addresses, d.Configured), kept.Addresses) {
			m.To, m.Asked, postponed.Awaited = d.Configured, true, nil
		}
	}
	if len(d.Addresses) > 0 &&
		(len(kept.Awaited) > 0 || !slices.Equal(ahead(d.Addresses, kept.Addresses), kept.Addresses)) {
		if m.To, m.Asked = d.Addresses, !d.Shared; m.Asked {
			postponed.Awaited = d.Addresses
		}
	} else if m.Asked {
		m.To = ahead(d.Addresses, m.To)
	}
	done.Addresses = ahead(d.Addresses, ahead(m.To, done.Addresses))
	return m
}

func ahead(first, rest []string) []string {
	return slices.Concat(first, slices.DeleteFunc(slices.Clone(rest), func(address string) bool {
		return slices.Contains(first, address)
	}))
}

// StaysError is the cause of a failure to follow news that the user has not asked for. It need fail no run.
type StaysError struct{ error }

func (e StaysError) Unwrap() error { return e.error }

// Stays reports news that cannot be followed yet, while the credential works at address.
func Stays(address string, asked bool, cause error) error {
	if !asked {
		cause = StaysError{cause}
	}
	return fault.New(fault.Pending, "joined, but the new settings do not work yet, so %s stays in use: %w",
		address, cause).Next("each run tries them again; if they are wrong, correct them where they were given")
}

// Moved reports whether the user's own addresses have changed since a grant kept them.
func (j Job) Moved(kept *Own) bool { return len(j.Directions.Move(kept).To) > 0 }

// Follow carries out a move for a target that has nothing else to follow. It changes a grant's own and addresses, the
// first of which is the one in use. verify tries the credential at one address, and returns that as HOST:PORT.
func (j Job) Follow(
	ctx context.Context, own **Own, addresses *[]string, verify func(context.Context, string) (string, error),
) (moved bool, failure error) {
	try := func(address string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, ProbeLimit)
		defer cancel()
		return verify(ctx, address)
	}
	move, known := j.Directions.Move(*own), *addresses
	for _, address := range move.To {
		proven, err := try(address)
		if err == nil {
			*own, *addresses = move.Done, ahead([]string{proven}, known)
			return len(known) == 0 || known[0] != proven, nil
		}
		*own, failure = move.Postponed, cmp.Or(failure, err)
	}
	if failure != nil && len(known) > 0 {
		if _, err := try(known[0]); err == nil {
			failure = Stays(known[0], move.Asked, failure)
		}
	}
	return false, failure
}
