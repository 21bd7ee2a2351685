package lxd

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
)

// keepLimit is how long the address that the user has chosen gets to answer, once another one has.
const keepLimit = 5 * time.Second

// recognise notes the certificates by which the journal knows the server that has answered. It is the same one if it
// has one of those, answers where that one did, or has been announced in its place.
func (x *exchange) recognise() {
	m := x.member
	for _, p := range x.peers(x.out, m.keyPair) {
		if p.Grant == nil {
			continue
		}
		here := p.Addresses[0] == x.link.Address || p.Join == x.Settings.Name &&
			(x.there.address == x.link.Address || x.announces(p.membership, m.Fingerprint))
		if here || p.sameServer(m) {
			m.learn(p.certificates()...)
		}
	}
}

// announces reports whether the host has announced a fingerprint since a membership last heard from it.
func (x *exchange) announces(m *membership, fingerprint string) bool {
	announcement, _ := x.announcement()
	return announcement.Route != m.Heard.Route && announcement.Fingerprint == fingerprint
}

// inherit keeps what the user has chosen for the join's remote, when a new token is for the same server.
func (x *exchange) inherit(ctx context.Context) {
	m, current := x.member, x.current()
	m.Own, m.Project = x.Own(), cmp.Or(x.options.Project, "default")
	x.overwrite = []string{partAddress, partProject, partCert}
	if m.Pinned = x.options.Fingerprint; x.Entry.Token != "" {
		announcement, _ := x.announcement()
		m.Heard = announcement.heard // the token is the later word
	}
	if m.Beside = x.out.remotesOf(m); current == nil || !current.sameServer(m) || !x.there.listed ||
		x.Current.Grant.Details["out"] != x.out.dir {
		return
	}
	if x.options.Project == "" {
		m.Project = current.Project
	}
	if was := x.Current.Grant.Details["project"]; x.there.project != was && m.Project == was {
		x.overwrite = []string{partAddress, partCert}
	}
	n := x.news(current, x.there.fingerprint)
	chosen := x.there.address != current.Addresses[0] || slices.Contains(n.own, x.there.address)
	if len(n.moveTo) > 0 || !chosen || x.there.address == "" {
		return
	}
	if x.there.address != x.link.Address {
		ctx, cancel := context.WithTimeout(ctx, keepLimit)
		defer cancel()
		l, err := x.connect(ctx, []string{x.there.address}, m.Fingerprint, keyPair{})
		if l.close(); err != nil {
			return
		}
	}
	m.Own, x.keeps, x.overwrite = n.move.Done, current.Addresses[0], x.overwrite[1:]
}

// describe completes the grant for the membership.
func (x *exchange) describe(grant *journal.Grant) {
	m := x.member
	overwrite(grant, x.overwrite...)
	for _, p := range x.peers(x.out, m.keyPair) {
		if m.Spare && p.Grant != nil && p.keyPair == m.keyPair && p.sameServer(m) {
			m.Client = p.client(p.Grant)
		}
	}
}
