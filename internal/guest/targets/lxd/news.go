package lxd

import (
	"cmp"
	"fmt"
	"slices"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/guest/target"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// news is what the user and the host have said of the server since a membership last followed them.
type news struct {
	move target.Move
	// moveTo are the user's new addresses, and own all of the user's addresses.
	moveTo, own []string
	// fingerprint is the certificate that the server is to have, if that is news.
	fingerprint string
	// asked is set when the config or this run's flags hold some of the news.
	asked bool

	// heard is the announcement, if it is new, and announced its addresses, if those are.
	heard     heard
	announced []string
	// evicted is set when they leave out the address in use, and the user has not chosen that.
	evicted bool
	// overruled is an announced fingerprint that gives way to the user's.
	overruled string
}

func (n news) any() bool { return len(n.moveTo) > 0 || n.fingerprint != "" || n.heard != heard{} }

// pin is the fingerprint that the user insists on, if any. m is the join's membership so far, and may be nil.
func (j *job) pin(m *membership) string {
	configured := j.options.Fingerprint
	if m != nil && configured != "" && configured == m.Pinned {
		configured = m.Fingerprint
	}
	return cmp.Or(j.Directions.Fingerprint, configured)
}

// news takes the fingerprint of the certificate in the folder, which matters only beside a flag.
func (j *job) news(m *membership, stored string) (n news) {
	n.move = j.Directions.Move(m.Own)
	n.moveTo = pinned.Addresses(lxdapi.DefaultPort, n.move.To)
	n.own, n.asked = pinned.Addresses(lxdapi.DefaultPort, n.move.Done.Addresses), n.move.Asked

	a, _ := j.announcement() // Outdated tells of one that is malformed
	if a.Text != m.Heard.Text {
		n.heard = a.heard
	}
	var announced string
	if a.Route != m.Heard.Route {
		announced, n.announced = a.Fingerprint, a.Addresses
		n.evicted = len(a.Addresses) > 0 && !slices.Contains(slices.Concat(a.Addresses, n.own), m.Addresses[0])
	} else if m.Overruled {
		announced = a.Fingerprint
	}

	flag, pin := j.Directions.Fingerprint, j.pin(m)
	// A membership from an earlier release has kept no settings.
	repinned := m.Own != nil && j.options.Fingerprint != "" && j.options.Fingerprint != m.Pinned
	switch {
	case pin != "" && pin != m.Fingerprint, repinned, flag != "" && (m.Awaited != "" || flag != stored):
		n.fingerprint, n.asked = pin, n.asked || flag == "" || !j.Directions.Shared
	case pin == "" && announced != "":
		n.fingerprint = announced
	default:
		n.fingerprint = m.Awaited
	}
	if pin != "" && announced != pin {
		n.overruled = announced
	}
	return n
}

// Outdated implements [target.Credential].
func (c *credential) Outdated() (outdated bool, notes []string) {
	if _, err := c.announcement(); err != nil {
		notes = append(notes, err.Error())
	}
	stored := c.member.Fingerprint
	if c.Directions.Fingerprint != "" {
		stored = cmp.Or(c.remote().fingerprint, stored)
	}
	n := c.news(c.member, stored)
	if n.overruled != "" {
		notes = append(notes, fmt.Sprintf("the host announces the certificate %.12s, but your own fingerprint %.12s "+
			"comes first; change or remove lxd.fingerprint to follow the host", n.overruled, c.pin(c.member)))
	}
	return n.any(), notes
}
