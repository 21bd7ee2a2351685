package discover

import (
	"cmp"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/instancekey"
)

// directions gathers what the flags, the config and the host say of where an entry's server is.
func (j *Join) directions(e *journal.Entry) target.Directions {
	inv, unflagged := j.Inventory, *j
	unflagged.flags = Request{}
	settings := unflagged.SettingsFor(e.Type)
	d := target.Directions{
		Shared: len(inv.Names) > 1, Unread: !slices.Equal(settings.Addresses, j.config.Addresses),
		TokenKey: instancekey.Key(j.Name),
	}
	if !d.Unread {
		d.Configured = settings.Addresses
	}
	if flagged := j.flags.Addresses; !slices.ContainsFunc(flagged, func(address string) bool {
		return !slices.Contains(j.SettingsFor(e.Type).Addresses, address) // they are for another of its credentials
	}) {
		d.Addresses, d.Fingerprint = flagged, j.flags.Fingerprint
	}
	if inv.Records != nil { // a reset has none
		d.Recorded = cmp.Or(inv.Records.Record(j.Name).LatestOf(e.Type), e).Settings.Addresses
	}
	if host := inv.host; host != nil {
		if named := settings.Source; named != nil && named.Source == host.Source {
			d.TokenKey = named.Key
		}
		d.Self, d.Announced = &host.Self, host.Announcements[instancekey.ServerKey(d.TokenKey)]
	}
	return d
}

// successor returns the credential that has taken the place of an obsolete one, or nil.
func (j *Join) successor(e *journal.Entry) *target.Other {
	for _, later := range slices.Backward(slices.Concat(j.Record.Obsolete, j.Record.Active)) {
		if later.Grant == e.Grant {
			break
		} else if later.Type == e.Type && slices.ContainsFunc(j.Record.Obsolete, func(old *journal.Entry) bool {
			return old.Grant == e.Grant
		}) {
			return &target.Other{Join: j.Name, Grant: later.Grant, Cloned: j.Cloned(later)}
		}
	}
	return nil
}
